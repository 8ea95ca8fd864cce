"""Links that show a chat as it was to other people."""
