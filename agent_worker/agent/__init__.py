"""The agent loop. It is handed a model, tools and a history; it knows no HTTP, Redis or SQL."""
