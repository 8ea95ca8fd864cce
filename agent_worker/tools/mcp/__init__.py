"""The client for MCP tool servers. It is imported lazily, as the SDK takes seconds to load."""
