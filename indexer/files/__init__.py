"""Turns files into text, and text into chunks. The entry point is `readers.read_file`.
To add a type, give it an ending in `shared/notes/paths.py` and a case in `readers.py`.

The ending of a note's path, in any case, says how its file is read. A plain-text file is its own text, and
the agent can write one. The indexer reads the other types, so their `text` is empty at first. It does so in
child processes, so a file that hangs or crashes its reader fails alone. The cap on their memory works on
Linux only.

| In the file | In the text |
|---|---|
| 10⁶, or $40 with footnote 1 | `10^6`, `$40^1`. A DOCX footnote is `[^1]`, with its text at the end |
| The end of a PDF's page, or of a slide | A form feed |
| An equation in DOCX or MathML | `$q=7w+3$` |
| A checkbox | `[x]` or `[ ]` |
| A comment | `[Comment by Ops: …]` |
| A merged cell | Its value, in each row and column that it covers |
| A formatted number in a sheet | `15.5%`, `00123` or `$40`, never rounded. A date is `2024-01-02` |

A chunk lies within one section and one page, and begins with the headings above it. Each chunk of a long
table begins with the table's header. Of a Markdown file's front matter, only the title and the tags are
searched.

A Markdown note's tags are those of its front matter, those given with the upload, and each `#tag` in its
text, as in Obsidian. The file itself gives up to 100. Tags match in any case, and `work` also finds the notes
tagged `work/plans`.
"""
