"""Notes as the gateway, the workers and the indexer share them."""
