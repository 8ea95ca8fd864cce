"""Local and remote embedders, which turn text into vectors."""
