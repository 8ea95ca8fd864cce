"""Notes, their embedder and their vector store."""

from shared.settings.base import HttpUrl, SettingsGroup


class NoteSettings(SettingsGroup):
    qdrant_url: HttpUrl | None = None
    """A Qdrant server. Without it the store is embedded in one indexer."""
