"""The `anabranch` command. Each subcommand imports what is heavy only when it runs.

`python -m anabranch` is the same program, and in a clone it is `.venv/bin/anabranch`. Results go to stdout
and remarks to stderr. A command that fails prints the cause and exits with 1.

The commands find a running `dev` by its data folder. For any other deployment, set:

- `ANABRANCH_URL` and `ANABRANCH_API_KEY` for `ask`, `agents`, `notes`, `schedules`, `models`, `export`,
  `import`, `inspect` and `replay`;
- `ANABRANCH_DATABASE_URL` for `keys`, `users`, `orgs`, `shares`, `webhooks`, `credentials` and `migrate`.
"""

import sys

import typer

from anabranch import terminal
from anabranch.commands import (
    agents,
    ask,
    check,
    credentials,
    dev,
    keys,
    models,
    notes,
    orgs,
    portability,
    schedules,
    services,
    shares,
    support,
    users,
    webhooks,
)
from anabranch.errors import CommandError
from shared.errors import ApiError, StartupError

app = typer.Typer(
    help="A self-hosted backend for chat agents.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
)
app.command()(dev.dev)
app.command()(ask.ask)
app.command()(check.check)
app.command()(portability.export)
app.command("import")(portability.import_)
app.command()(support.inspect)
app.command()(support.replay)
app.command()(services.migrate)
app.command()(services.gateway)
app.command()(services.worker)
app.command()(services.indexer)
app.add_typer(agents.app, name="agents")
app.add_typer(notes.app, name="notes")
app.add_typer(schedules.app, name="schedules")
app.add_typer(keys.app, name="keys")
app.add_typer(models.app, name="models")
app.add_typer(credentials.app, name="credentials")
app.add_typer(users.app, name="users")
app.add_typer(orgs.app, name="orgs")
app.add_typer(shares.app, name="shares")
app.add_typer(webhooks.app, name="webhooks")


def main() -> None:
    try:
        app(prog_name="anabranch")
    except (CommandError, StartupError, ApiError, OSError) as error:
        terminal.warn(str(error))
        sys.exit(1)
