"""Storage and search code for notes, shared by the gateway, the workers and the indexer."""
