"""Training and choosing cases. Nothing here knows either model."""
