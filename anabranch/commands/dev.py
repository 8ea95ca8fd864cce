from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from anabranch import terminal

_READY = """
Anabranch is ready.

  Console  {url}/#key={key}
  API      {url}/docs
  Model    {model}
  Data     {data_dir} (logs in dev/)

Ask in the console, or from another terminal:

  export ANABRANCH_URL={url} ANABRANCH_API_KEY={key}
  {command} ask "What is an anabranch?"
  curl -N {url}/v1/turns -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{body}'

Ctrl-C stops everything."""
_OFFLINE = """offline, which is no language model: it quotes your notes, or obeys `/call TOOL NAME=VALUE`.
           For a real one set ANABRANCH_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY."""


def dev(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The gateway's port.", show_default="8000, or the next free one"),
    ] = None,
    notes: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="Sync this folder first.")
    ] = None,
) -> None:
    """Run the whole stack on this machine, with its own Postgres and Redis.

    Starts Postgres, Redis and the three services as separate processes on 127.0.0.1, and prints a sign-in
    link for the admin user `dev`. It needs no Docker, and runs as root or as any other user. It has been run
    on Linux only. All but the gateway listen on free ports that it picks.

    The first run installs Postgres and Redis from conda-forge, downloads the embedder, and adds three sample
    notes unless you give `--notes`. A store whose URL is set (`ANABRANCH_DATABASE_URL`,
    `ANABRANCH_REDIS_URL`) is not started. With no model set it uses `offline`, which is no language model: it
    searches your notes and quotes them, or calls a tool if you send `/call TOOL NAME=VALUE`.

    It is ready once keywords find the samples, and their vectors follow. With `--notes` it waits up to 30 s
    for the whole index. If the embedder cannot be downloaded, chat works, and search goes by keywords alone.

    It restarts a process that dies, and restarts the services when a plugin, the settings file or `.env`
    changes. A new store URL or data folder needs a new `dev`. Ctrl-C stops everything. If `dev` itself is
    killed, its next run ends what was left.

    Chats, notes, the index, the key and the logs are in `~/.local/share/anabranch`, or in
    `ANABRANCH_DATA_DIR`. One `dev` runs on that folder at a time. To start afresh, stop it and delete the
    folder. The Postgres and Redis programs are in `~/.cache/anabranch` (for root, `/var/cache/anabranch`), or
    in `ANABRANCH_CACHE_DIR`.
    """
    from anabranch.dev.first_notes import load_notes
    from anabranch.dev.stack import DevStack
    from shared.settings import load_settings
    from shared.settings.agent import OFFLINE

    stack = DevStack(load_settings())
    with terminal.stop_signals_interrupt(), suppress(KeyboardInterrupt), stack.running(port) as running:
        has_run = stack.folder / "has-run"
        load_notes(running, notes, first_run=not has_run.exists())
        has_run.touch()
        terminal.show(
            _READY.format(
                url=running.url,
                key=running.key,
                model=_OFFLINE if stack.model == OFFLINE else stack.model,
                data_dir=stack.data_dir,
                command=terminal.own_command(),
                body='{"message": "What is an anabranch?"}',
            )
        )
        stack.keep_alive()
