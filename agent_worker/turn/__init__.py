"""A turn's life in a worker: claimed, leased, run, stored and published."""
