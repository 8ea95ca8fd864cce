"""Calls the operator's own tools through MCP. It is imported only if needed, as the SDK takes seconds."""
