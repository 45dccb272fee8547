"""A PACS as a source of cases, and as the place where their labels go."""
