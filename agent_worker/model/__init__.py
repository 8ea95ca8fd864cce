"""Models: one client for every OpenAI-compatible provider, and the offline stand-in."""
