"""Notes, their embedder and their vector store."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, model_validator

from shared.settings.base import MIB, HttpUrl, SettingsGroup

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"


class NoteSettings(SettingsGroup):
    qdrant_url: HttpUrl | None = None
    """A Qdrant server. Without it the store is embedded in one indexer."""
    qdrant_api_key: SecretStr | None = None
    """That server's key."""

    embedding_model: str = DEFAULT_EMBEDDER
    """A local model, by its name on Hugging Face or its folder. With a URL, that endpoint's model."""
    embedding_url: HttpUrl | None = None
    """An OpenAI-compatible base URL, or Ark's URL that ends in `/embeddings/multimodal`."""
    embedding_api_key: SecretStr | None = None
    """That endpoint's key."""
    embedding_batch: PositiveInt = 10
    """Texts in one request to that endpoint."""
    embedding_price: Annotated[float, Field(ge=0)] | None = None
    """What that endpoint charges for a million tokens."""
    embedding_threads: PositiveInt | None = None
    """The cores that a local model may use. By default all, up to 8."""
    embedding_pooling: Literal["mean", "cls"] | None = None
    """How a local model's tokens become one vector. By default as its files say, or else `mean`."""
    embedding_query_prefix: str = ""
    """Put before each query, for a model that was trained with one."""
    embedding_passage_prefix: str = ""
    """Put before each chunk, likewise."""
    chunk_tokens: Annotated[int, Field(ge=32, le=2048)] = 256
    """The size of a chunk, at four ASCII characters or one Chinese character to a token."""
    weak_similarity: Annotated[float, Field(ge=0, le=1)] | None = None
    """The cosine below which matches are called weak. By default 0.65 for the default model, else 0.35."""
    stale_chunk_seconds: PositiveFloat = 30
    """How long an edited note's old chunks serve while the new ones wait for the embedder."""

    rerank_model: str | None = None
    """A local cross-encoder that reorders the best hits. With a URL, that endpoint's model."""
    rerank_url: HttpUrl | None = None
    """The base URL of a `/rerank` endpoint in Cohere's shape."""
    rerank_api_key: SecretStr | None = None
    """That endpoint's key."""
    rerank_price: Annotated[float, Field(ge=0)] | None = None
    """What it charges for a thousand searches. With a price, its calls are in the ledger and use budgets."""
    rerank_candidates: Annotated[int, Field(ge=2, le=100)] = 10
    """How many of the best hits the reranker reads."""
    rerank_seconds: Annotated[float, Field(gt=0, le=6)] = 4
    """How long a search waits for the reranker before it goes on without."""

    max_note_bytes: PositiveInt = 32 * MIB
    """A note's file."""
    max_note_text_bytes: PositiveInt = 16 * MIB
    """A note's text once unpacked."""
    user_note_bytes: PositiveInt = 1024 * MIB
    """One user's stored notes, with their revisions. `common/` counts as one more user."""
    max_edited_note_bytes: PositiveInt = 2 * MIB
    """A note that `edit_note` changes."""
    user_note_uploads: PositiveInt = 64
    """One user's uploads of over 256 KiB that a gateway holds at once. Two are read, and the rest wait."""
    user_note_downloads: PositiveInt = 64
    """One user's downloads of over 256 KiB that a gateway serves at once."""
    user_rebuilds_per_day: PositiveInt = 3
    """Rebuilds of the index that one user may ask for in a UTC day."""
    note_read_seconds: PositiveFloat = 120
    """Reading one file."""
    note_read_memory_bytes: Annotated[int, Field(ge=256 * MIB)] = 1024 * MIB
    """The memory that reading one file may take (on Linux)."""

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if self.embedding_url and "embedding_model" not in self.model_fields_set:
            raise ValueError("ANABRANCH_EMBEDDING_URL needs ANABRANCH_EMBEDDING_MODEL too.")
        if self.rerank_url and not self.rerank_model:
            raise ValueError("ANABRANCH_RERANK_URL needs ANABRANCH_RERANK_MODEL too.")
        return self
