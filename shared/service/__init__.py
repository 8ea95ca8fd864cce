"""The HTTP server, health checks, metrics, errors and logs that the gateway, worker and indexer share."""

from shared.service.app import Service
from shared.service.server import running, serve

__all__ = ["Service", "running", "serve"]
