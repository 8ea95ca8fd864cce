"""The commands of a deployment: one service a process, and the migration."""

from typing import Annotated

import typer

from anabranch import terminal
from anabranch.local.ports import LOOPBACK

Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


def migrate() -> None:
    """Bring the database up to date."""
    import asyncio

    from anabranch.database import settings_with_database
    from shared.db.migrate import migrate

    asyncio.run(migrate(settings_with_database().database_url))
    terminal.remark("The database is up to date.")


def gateway(host: Host = LOOPBACK, port: Port = 8000) -> None:
    """Serve the HTTP API and the console."""
    from gateway.app import create_app
    from shared.service import serve
    from shared.settings import load_settings

    serve("gateway", create_app, load_settings(), host, port)


def worker(host: Host = LOOPBACK, port: Port = 8001) -> None:
    """Run turns: call the model and its tools."""
    from agent_worker.app import create_app
    from shared.service import serve
    from shared.settings import load_settings

    serve("worker", create_app, load_settings(), host, port)


def indexer(host: Host = LOOPBACK, port: Port = 8002) -> None:
    """Index notes and answer searches."""
    from indexer.app import create_app
    from shared.service import serve
    from shared.settings import load_settings

    serve("indexer", create_app, load_settings(), host, port)
