"""The local stack: real Postgres and Redis servers, and the services, as children of one process."""
