"""The `ask` command."""

from contextlib import closing
from typing import Annotated

import typer

from anabranch import terminal

EXIT_INTERRUPTED = 130


def ask(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The message.")],
    chat: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this chat.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this model instead of the default.")
    ] = None,
) -> None:
    """Send one message and stream the answer. Ctrl-C aborts the turn."""
    from anabranch.client.api import connect
    from anabranch.client.turn import Turn
    from anabranch.client.turn_view import TurnView

    with closing(connect()) as api, terminal.stop_signals_interrupt():
        turn = Turn(api, " ".join(text), chat_id=chat, model=model)
        view = TurnView()
        try:
            for event in turn.events():
                view.apply(event)
        except (KeyboardInterrupt, OSError):  # the second when the pipe or the terminal is gone
            view.interrupted(turn.abort())
            raise typer.Exit(EXIT_INTERRUPTED) from None
        finally:
            view.close(turn.chat_id)
    raise typer.Exit(0 if view.succeeded else 1)
