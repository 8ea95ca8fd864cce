"""Search by keywords and by meaning."""
