"""Runs past turns again with another agent or model, and stores nothing in their chats."""
