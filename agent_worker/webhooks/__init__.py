"""Delivers the outbox of events to webhooks."""
