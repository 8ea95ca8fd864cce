"""The commands that run one service (gateway, worker or indexer), and the `migrate` command."""

import gc
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from anabranch import terminal
from anabranch.errors import CommandError
from anabranch.local.ports import LOOPBACK

Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


def migrate() -> None:
    """Bring the database up to date.

    It is safe to run twice at once. A service starts on its own release's schema or the next one's, and
    refuses any other.
    """
    import asyncio

    from anabranch.database import settings_with_database
    from shared.db.migrate import migrate

    asyncio.run(migrate(settings_with_database().database_url))
    terminal.remark("The database is up to date.")


def gateway(host: Host = LOOPBACK, port: Port = 8000) -> None:
    """Serve the HTTP API and the console."""
    _serve("gateway", "gateway.app", host, port)


def worker(host: Host = LOOPBACK, port: Port = 8001) -> None:
    """Run turns: call the model and its tools."""
    _serve("worker", "agent_worker.app", host, port)


def indexer(host: Host = LOOPBACK, port: Port = 8002) -> None:
    """Index notes and answer searches."""
    if not find_spec("onnxruntime"):
        raise CommandError("The indexer's packages are not installed. It needs the `full` image, not `slim`.")
    _serve("indexer", "indexer.app", host, port)


def _serve(name: str, module: str, host: str, port: int) -> None:
    # Importing creates no garbage, and collecting during imports would add a tenth to their time.
    gc.disable()
    from shared.service import serve
    from shared.settings import load_settings

    create_app = import_module(module).create_app
    gc.freeze()
    gc.enable()
    serve(name, create_app, load_settings(), host, port)
