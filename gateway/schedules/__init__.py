"""Schedules: messages that are sent for a user at set times."""
