from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Work with your notes.", no_args_is_help=True)


@app.command()
def sync(
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help="The folder.")],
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
    """Upload the notes in a folder that are new or changed, and wait for the index.

    A note's path is the file's path within DIR. Without `--url-base` and `--readers`, notes keep the `url`
    and `readers` that they have, and a new note has no `readers`. `--readers ''` lifts a restriction.

    The folder wins: a note that differs from its file is overwritten. `--prune` also deletes your notes that
    DIR lacks, including those that the agent wrote. Both can be undone from the note's revisions. `--prune`
    deletes nothing if DIR holds no notes, nothing that is hidden, ignored or under a folder that it could not
    read, and nothing in `common/` or `@org/` unless DIR has that folder or `--prefix` names it.

    The report lists the files that were only partly read, and what was left out: unknown types, hidden files
    and folders, links to folders, and what a `.gitignore` names, in DIR or above it in the same repository. A
    file that is refused or cannot be read is listed with its cause, and the exit code is then 1. The next
    sync tries it again.
    """
    from anabranch.client.connection import connect
    from anabranch.client.note_sync import NoteSync

    with connect() as client:
        job = NoteSync(client, folder, prefix=prefix, url_base=url_base, readers=readers)
        try:
            job.upload()
            if prune:
                job.prune()
            job.wait_for_index()
        finally:
            job.report()
    raise typer.Exit(1 if job.problems else 0)
