"""Taking results out: tables and pictures."""
