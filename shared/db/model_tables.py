"""The table of the models that organisations have added with keys of their own."""

from sqlalchemy import Column, Table, Text

from shared.db.columns import Json, metadata

org_models = Table(
    "org_models",
    metadata,
    # The organisation's own owner key.
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # The fields of a `ModelDefinition` that were given.
    Column("definition", Json, nullable=False),
    # The provider's API key, encrypted by the `Vault`.
    Column("encrypted_key", Text, nullable=False),
)
