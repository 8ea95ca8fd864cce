"""Alembic's entry point. `shared.db.migrate` hands it an open transaction."""

from alembic import context

# Importing these modules registers their tables in `metadata`.
from shared.db import (  # noqa: F401
    agent_tables,
    attachment_tables,
    event_tables,
    limit_tables,
    model_tables,
    note_tables,
    tables,
)
from shared.db.columns import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
