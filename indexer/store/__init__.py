"""The vector store: a Qdrant server, or Qdrant Edge. It holds no text and may be wiped at any time."""
