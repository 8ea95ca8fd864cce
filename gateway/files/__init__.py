"""Moves files in and out of a gateway: notes, attachments and exports."""
