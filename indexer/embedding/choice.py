"""Chooses the embedder that the settings name."""

from indexer.embedding.embedder import Embedder
from shared.db.engine import Database
from shared.settings import Settings


def open_embedder(settings: Settings, db: Database) -> Embedder:
    # The imports are on demand, since a local model's libraries take a second and tens of megabytes.
    if settings.embedding_url:
        from indexer.embedding.remote import RemoteEmbedder

        return RemoteEmbedder(settings, settings.embedding_url, db)
    from indexer.embedding.local import LocalEmbedder

    return LocalEmbedder(settings)
