"""The client for HTTP calls other than those to a model."""

import httpx

from shared.settings import Settings

# The last comes from anyio on uvloop, if a connection is reset as soon as it is made.
NO_ANSWER = (httpx.HTTPError, TimeoutError, AttributeError)


def http_client(settings: Settings) -> httpx.AsyncClient:
    """HTTP_PROXY is for the outside: searches and the internal token go straight to the indexer."""
    return httpx.AsyncClient(mounts={settings.indexer_url: None})
