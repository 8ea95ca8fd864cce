"""Accepting, reading and aborting turns."""
