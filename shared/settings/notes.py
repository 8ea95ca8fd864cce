"""Settings for notes: size limits, embedding, reranking and the vector store."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, model_validator

from shared.settings.base import MIB, HttpUrl, SettingsGroup

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"


class NoteSettings(SettingsGroup):
    qdrant_url: HttpUrl | None = None
    """URL of a Qdrant server for the notes' vectors. If unset, a single indexer stores them on disk.

    A server is needed for more than one indexer; without one, a second indexer only stands by. It must be
    Qdrant 1.19 or later. Name its port, usually `:6333`. It is reached without a proxy. The vector store
    holds no text, and refills from Postgres if it is wiped. Restricted notes are scanned without Qdrant's
    HNSW graph, so a search slows with the number of restricted chunks that its user may read.
    """
    qdrant_api_key: SecretStr | None = None
    """API key for the Qdrant server."""

    embedding_model: str = DEFAULT_EMBEDDER
    """Local embedding model (Hugging Face name or folder), or the model requested from `embedding_url`.

    The default is 220 MB, and is downloaded at the first start. A local model needs `tokenizer.json`, and
    either `model.onnx`, `onnx/model.onnx`, or the `model.safetensors` and `config.json` of a plain BERT or
    XLM-RoBERTa.

    After a change, all notes are embedded again and are `pending` meanwhile. If only the name changed, the
    previous model answers searches until the new vectors are complete, and newer text is found by keywords.
    Otherwise search has the keywords, and the new vectors as they come.
    """
    embedding_url: HttpUrl | None = None
    """Remote embedding API: an OpenAI-compatible base URL, or Ark's `/embeddings/multimodal` URL.

    Choose a model that knows your notes' languages. Its calls count towards usage and budgets. Both APIs are
    tested against a local server of their shape, not against the vendors.
    """
    embedding_api_key: SecretStr | None = None
    """API key sent to `embedding_url`."""
    embedding_batch: PositiveInt = 10
    """Maximum number of texts in one request to `embedding_url`."""
    embedding_price: Annotated[float, Field(ge=0)] | None = None
    """Price of a million tokens at `embedding_url`, used to compute costs."""
    embedding_threads: PositiveInt | None = None
    """Number of CPU threads that a local model may use. Defaults to one per core, up to 8."""
    embedding_pooling: Literal["mean", "cls"] | None = None
    """How a local model's token vectors are pooled into one. Defaults to the model's config, or `mean`."""
    embedding_query_prefix: str = ""
    """Text prepended to each search query before embedding, for models trained with such a prefix."""
    embedding_passage_prefix: str = ""
    """Text prepended to each chunk of a note before embedding, for models trained with such a prefix."""
    chunk_tokens: Annotated[int, Field(ge=32, le=2048)] = 256
    """Size of the chunks that notes are split into. A token is four ASCII characters or one Chinese one.

    Lower it for a remote embedder whose window is under 512 tokens. Rebuild the index after a change.
    """
    weak_similarity: Annotated[float, Field(ge=0, le=1)] | None = None
    """Matches below this cosine similarity are marked weak. Default: 0.65 with the default model, or 0.35."""
    stale_chunk_seconds: PositiveFloat = 30
    """How long searches keep using an edited note's old chunks while its new ones wait to be embedded."""

    rerank_model: str | None = None
    """Local cross-encoder that reorders the top search hits, or the model to request from `rerank_url`.

    A local one has the files of a local embedder, and may also be a DeBERTa-v3. It is not used in the modes
    `keywords` and `vectors`, or when a name in the query has matched. While it is loading or failing, hits
    keep their order and `/readyz` shows `reranker` as down.
    """
    rerank_url: HttpUrl | None = None
    """Base URL of a remote reranking API with a Cohere-compatible `/rerank` endpoint."""
    rerank_api_key: SecretStr | None = None
    """API key sent to `rerank_url`."""
    rerank_price: Annotated[float, Field(ge=0)] | None = None
    """Price of a thousand searches at `rerank_url`. When set, reranking counts towards usage and budgets."""
    rerank_candidates: Annotated[int, Field(ge=2, le=100)] = 10
    """Number of top search hits that are passed to the reranker."""
    rerank_seconds: Annotated[float, Field(gt=0, le=6)] = 4
    """How long a search waits for the reranker before returning its hits in their original order."""

    max_note_bytes: PositiveInt = 32 * MIB
    """Maximum size of a note's file."""
    max_note_text_bytes: PositiveInt = 16 * MIB
    """Maximum size of the text extracted from a note's file."""
    user_note_bytes: PositiveInt = 1024 * MIB
    """Storage quota for one user's notes, revisions included. `common/` has a quota of the same size."""
    max_edited_note_bytes: PositiveInt = 2 * MIB
    """Maximum size of a note that the `edit_note` tool may change."""
    user_note_uploads: PositiveInt = 64
    """Maximum concurrent uploads over 256 KiB per user and gateway. Two are read at a time; the rest wait."""
    user_note_downloads: PositiveInt = 64
    """Maximum concurrent downloads over 256 KiB per user and gateway."""
    user_rebuilds_per_day: PositiveInt = 3
    """Maximum number of search index rebuilds that one user may request per UTC day."""
    note_read_seconds: PositiveFloat = 120
    """Timeout for extracting the text of one file."""
    note_read_memory_bytes: Annotated[int, Field(ge=256 * MIB)] = 1024 * MIB
    """Memory limit for extracting the text of one file. Enforced on Linux only."""

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if self.embedding_url and "embedding_model" not in self.model_fields_set:
            raise ValueError("ANABRANCH_EMBEDDING_URL needs ANABRANCH_EMBEDDING_MODEL too.")
        if self.rerank_url and not self.rerank_model:
            raise ValueError("ANABRANCH_RERANK_URL needs ANABRANCH_RERANK_MODEL too.")
        return self
