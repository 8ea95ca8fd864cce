"""Translations at the edge, for front ends that were not written for our events."""
