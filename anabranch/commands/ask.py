from pathlib import Path
from typing import Annotated

import typer

from anabranch import terminal

EXIT_INTERRUPTED = 130


def ask(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The message.")],
    chat: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this chat.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Ask this agent.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this model instead of the default.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="Send this file along. May be repeated."
        ),
    ] = None,
) -> None:
    """Send one message and stream the answer, asking for any approval.

    The answer and its sources go to stdout. Reasoning, tool calls, token counts and the chat's id go to
    stderr. Control characters are replaced. Ctrl-C aborts the turn and exits with 130.

    A broken stream is resumed for up to two minutes. If a worker dies and the model starts over, a line
    between the two texts says so.

    A call that needs approval is shown with all its arguments, and runs only on `y` or `yes`. Without a
    terminal it is denied.
    """
    from anabranch.client.connection import connect
    from anabranch.client.turn import AskedTurn, upload_attachment
    from anabranch.client.turn_view import TurnView

    with connect() as client, terminal.stop_signals_interrupt():
        attachments = [upload_attachment(client, path) for path in attach or ()]
        turn = AskedTurn(
            client, " ".join(text), chat_id=chat, agent=agent, model=model, attachments=attachments or None
        )
        view = TurnView()
        try:
            for event in turn.events():
                view.apply(event)
                if event.type == "turn_waiting":
                    turn.decide_open_calls()
        except (KeyboardInterrupt, OSError):  # the second when the pipe or the terminal is gone
            view.interrupted(turn.abort())
            raise typer.Exit(EXIT_INTERRUPTED) from None
        finally:
            view.close(turn.chat_id)
    raise typer.Exit(0 if view.succeeded else 1)
