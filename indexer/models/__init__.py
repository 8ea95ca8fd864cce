"""Runs models on this machine, for the embedder and the reranker."""
