from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Work with your notes.", no_args_is_help=True)


@app.command()
def sync(
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    prune: Annotated[bool, typer.Option("--prune", help="Delete your notes that are not in DIR.")] = False,
    prefix: Annotated[
        str,
        typer.Option(
            metavar="FOLDER", help="Store them in this folder, such as @org/docs. --prune keeps to it."
        ),
    ] = "",
    url_base: Annotated[
        str | None, typer.Option(metavar="URL", help="Give each note a URL: this, then its path in DIR.")
    ] = None,
    readers: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="Let only this group read them, in @org/. Repeat it for more."),
    ] = None,
) -> None:
    """Upload the notes in a folder that are new or changed, and wait for the index."""
    from anabranch.client.api import connect
    from anabranch.client.note_sync import NoteSync

    with closing(connect()) as api:
        job = NoteSync(api, folder, prefix=prefix, url_base=url_base, readers=readers)
        try:
            job.upload()
            if prune:
                job.prune()
            job.wait_for_index()
        finally:
            job.report()
    raise typer.Exit(1 if job.problems else 0)
