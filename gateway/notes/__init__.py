"""Notes, their revisions, search and the index."""
