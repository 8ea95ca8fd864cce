"""Processes the `note_tasks` queue: extracts text, splits it into chunks, and updates the vector store."""
