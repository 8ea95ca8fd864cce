"""The operator's own tools, through the Model Context Protocol. The SDK takes seconds to import."""
