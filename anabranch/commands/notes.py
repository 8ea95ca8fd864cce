from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Work with your notes.", no_args_is_help=True)


@app.command()
def sync(
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    prune: Annotated[bool, typer.Option("--prune", help="Delete your notes that are not in DIR.")] = False,
) -> None:
    """Upload the notes in a folder that are new or changed, and wait for the index."""
    from anabranch.client.api import connect
    from anabranch.client.note_sync import NoteSync

    with closing(connect()) as api:
        job = NoteSync(api, folder)
        try:
            job.upload()
            if prune:
                job.prune()
            job.wait_for_index()
        finally:
            job.report()
    raise typer.Exit(1 if job.problems else 0)
