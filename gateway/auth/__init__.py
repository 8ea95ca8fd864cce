"""Identifies a caller by an API key, by the host application's JWT, or by a token for one turn."""
