"""Relays a turn's events from Redis to its readers."""
