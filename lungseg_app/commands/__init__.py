"""What reads one folder and writes another."""
