"""What makes a process one of our services: its HTTP server, health, metrics, errors and logs."""

from shared.service.app import Service
from shared.service.server import running, serve

__all__ = ["Service", "running", "serve"]
