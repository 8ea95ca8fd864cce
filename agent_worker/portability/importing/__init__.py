"""Imports an export file of Anabranch, ChatGPT or Claude, by way of the records in `layout.py`.

The file is the export's ZIP, or a UTF-8 JSON file of one chat or an array of them.

- Everything gets a new id. Branches, times and the active path are kept.
- Nothing is overwritten. A note is skipped if another has its path, but one with the same history gets the
  revisions that it lacks.
- Imported answers add nothing to usage or budgets, and their ratings are in no report. Embedding the imported
  notes does count.
- Notes and attachments that exceed the user's quota are skipped, and a later import adds them. A chat's
  system prompt is left out if the user could not set one here.

A chat that is here already gets the messages that it lacks, which are recognised by their parent, time and
text. If the chat has gone on here, they become another version and its active path stays. New messages below
a deleted one are deleted with it. A chat that is in the bin, or is being answered, is skipped.

| A failed import's `code` | Cause |
|---|---|
| `too_large` | The ZIP would unpack past its limit or lists too many files, or one text is too long |
| `invalid_zip`, `invalid_json`, `too_deep` | The file is damaged. `counts` says what came before that |
| `unsupported_zip` | It has a password, or a compression other than Deflate |
| `unknown_format`, `newer_format` | It holds no chats that are known here, or a later release made it |
"""
