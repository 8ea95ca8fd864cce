"""The tables, migrations and connection pool of Postgres, the source of truth for all data."""
