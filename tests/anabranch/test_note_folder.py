import os

from anabranch.client.note_folder import NoteFolder


def fill(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")


def test_notes_are_found_by_type_in_any_case_and_hidden_ones_are_not(tmp_path):
    notes = ["A.MD", "b.markdown", "c.Txt", "d.html", "e.HTM", "f.pdf", "old.md/笔 记.docx"]
    fill(
        tmp_path,
        *notes,
        "film.mp4",
        "b.MP4",
        "LICENSE",
        ".git/a.md",
        "sub/.obsidian/a.md",
        "._A.MD",
        "~$lock.docx",
    )

    folder = NoteFolder(tmp_path)

    assert sorted(folder.files) == notes
    assert folder.problems == {}
    assert folder.unknown_types == {".mp4": 2, "": 1}
    assert folder.hidden == [".git/", "._A.MD", "~$lock.docx", "sub/.obsidian/"]


def test_a_name_as_macos_spells_it_is_the_same_note(tmp_path):
    fill(tmp_path, "cafe\N{COMBINING ACUTE ACCENT}.md")

    assert not NoteFolder(tmp_path).lacks("caf\N{LATIN SMALL LETTER E WITH ACUTE}.md")


def test_what_cannot_be_read_is_a_problem(tmp_path):
    os.mkfifo(tmp_path / "pipe.md")
    (tmp_path / "broken.md").symlink_to("nowhere")

    folder = NoteFolder(tmp_path)

    assert folder.files == {}
    assert sorted(folder.problems) == ["broken.md", "pipe.md"]


def test_a_note_that_is_out_of_sight_does_not_count_as_gone(tmp_path):
    fill(tmp_path, "elsewhere/a.md", "notes/kept.md")
    (tmp_path / "notes/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "notes/unmounted").symlink_to("nowhere")

    folder = NoteFolder(tmp_path / "notes")

    stored = ["kept.md", "gone.md", "linked/a.md", "unmounted/deep/a.md", ".hidden/a.md"]
    assert list(filter(folder.lacks, stored)) == ["gone.md"]


def test_what_git_ignores_is_left_out_and_does_not_count_as_gone(tmp_path):
    names = ["a.md", "keys.json", "build/a.md", "sub/a.md", "sub/keys.json", "sub/draft.md", "sub/top.md"]
    fill(tmp_path / "docs", *names, "top.md")
    fill(tmp_path, ".git/HEAD")
    (tmp_path / ".gitignore").write_bytes(b"# Private\r\n*.json\r\nbuild/\r\n/docs/top.md\r\n")
    (tmp_path / "docs/sub/.gitignore").write_text("draft.md\n!keys.json")

    folder = NoteFolder(tmp_path / "docs")

    assert sorted(folder.files) == ["a.md", "sub/a.md", "sub/keys.json", "sub/top.md"]
    assert folder.ignored == ["build/", "keys.json", "top.md", "sub/draft.md"]
    assert list(filter(folder.lacks, [*names, "gone.md"])) == ["gone.md"]


def test_an_ignored_folder_is_read_when_it_is_the_one_named(tmp_path):
    fill(tmp_path, ".git/HEAD", "build/html/a.html")
    (tmp_path / ".gitignore").write_text("build/\n*.html")

    assert list(NoteFolder(tmp_path / "build/html").files) == ["a.html"]
