"""Carries a turn's events from Redis to any number of readers, with no gap and no double."""
