"""Erases or moves all that a user or an organisation has."""
