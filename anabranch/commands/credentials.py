"""The command that finishes a rotation of the credentials key."""

import typer

from anabranch import terminal
from anabranch.errors import CommandError

app = typer.Typer(help="Manage the key that encrypts stored secrets.", no_args_is_help=True)


@app.command()
def reencrypt() -> None:
    """Encrypt all stored secrets with ANABRANCH_CREDENTIALS_KEY, so that the previous key can be dropped.

    It can run beside the services, and be repeated. It names whatever neither key decrypts, and then exits
    with 1.
    """
    from anabranch.database import on_database, settings_with_database
    from gateway.key_rotation import reencrypt_all

    settings = settings_with_database()
    if settings.credentials_key is None:
        raise CommandError(
            "Set ANABRANCH_CREDENTIALS_KEY, and the old key as ANABRANCH_CREDENTIALS_PREVIOUS_KEY."
        )
    done = on_database(settings, lambda db: reencrypt_all(db, settings))
    terminal.show(f"Encrypted the keys of {done.models} model(s) and the tokens of {done.turns} turn(s).")
    if done.unreadable:
        raise CommandError(f"Neither key decrypts {', '.join(done.unreadable)}.")
    terminal.remark("Once every gateway and worker has this key, the previous one can be dropped.")
