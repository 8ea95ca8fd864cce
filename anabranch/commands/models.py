"""The commands that list models, and add or remove an organisation's own."""

import json
import sys
from typing import Annotated
from urllib.parse import quote

import typer

from anabranch import terminal
from anabranch.errors import CommandError

app = typer.Typer(help="Manage your organisation's own models.", no_args_is_help=True)

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The name by which turns and agents choose it.")]
_Org = Annotated[str | None, typer.Option(help="The organisation. For the operator.")]


@app.command("list")
def list_() -> None:
    """Print the models that you may use."""
    from anabranch.client.connection import connect

    with connect() as client:
        for model in client.models.list():
            marks = (mark for mark in ("default", "own") if getattr(model, mark))
            terminal.show("  ".join([model.id, *marks]))


@app.command("set")
def set_(
    name: _Name,
    base_url: Annotated[str, typer.Option(help="The provider's API, such as https://api.openai.com/v1.")],
    id_: Annotated[
        str | None, typer.Option("--id", help="The provider's id for it. By default, NAME.")
    ] = None,
    options: Annotated[str, typer.Option(help='More fields as JSON, such as {"vision": true}.')] = "{}",
    keep_key: Annotated[bool, typer.Option("--keep-key", help="Keep the key that is stored.")] = False,
    org: _Org = None,
) -> None:
    """Add or replace a model. Its key is asked for, or read from standard input."""
    from anabranch.client.connection import connect

    try:
        body = {**json.loads(options), "base_url": base_url} | ({"id": id_} if id_ else {})
    except (ValueError, TypeError):
        raise CommandError('--options must be a JSON object, such as {"vision": true}.') from None
    with connect() as client:
        if not keep_key:
            is_typed = sys.stdin.isatty()
            body["api_key"] = (
                typer.prompt("The provider's key", hide_input=True) if is_typed else sys.stdin.read()
            )
        # `models.put` takes only the fields that it knows. The gateway explains what is wrong with others.
        client.request("PUT", f"/v1/models/{quote(name, safe='')}", json=body, params={"org": org or None})
    terminal.remark("Stored.")


@app.command()
def delete(name: _Name, org: _Org = None) -> None:
    """Remove a model and its key."""
    from anabranch.client.connection import connect

    with connect() as client:
        client.models.delete(name, org=org or None)
    terminal.remark("Removed.")
