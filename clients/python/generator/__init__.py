"""Generates the client's models, methods and sync half. `make python-client` runs it."""
