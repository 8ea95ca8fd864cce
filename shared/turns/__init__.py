"""A turn's state in Postgres and the ways that it ends. Workers and gateways both use this package."""
