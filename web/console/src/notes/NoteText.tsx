import { noteChanges } from "../lib/changes.ts";
import { useGet } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Notice } from "../ui/Notice.tsx";
import { type Note, notePath } from "./notes.ts";

/** A note may hold 16 MiB, and laying all that out would hold up the page. */
const MOST_SHOWN = 100_000;

export function NoteText({ path }: { path: string }) {
  const { data: note, error } = useGet<Note>(notePath(path), useValue(noteChanges));
  if (error) return <Notice problem>{error.message}</Notice>;
  if (!note) return null;
  const text = note.text.slice(0, MOST_SHOWN);
  return (
    <>
      {note.error && <Notice problem>{note.error}</Notice>}
      <Excerpt path={path} text={text} />
      {text !== note.text && <Notice>This is the start of the note. Search covers all of it.</Notice>}
    </>
  );
}

/** Some of a note's text. The indexer turns Word and HTML files into Markdown. */
export function Excerpt({ path, text }: { path: string; text: string }) {
  if (/\.(md|markdown|docx|html?)$/i.test(path))
    return <Markdown text={text.replace(/^---\n.*?\n---\n/s, "")} />;
  return (
    <p className="note-text" dir="auto">
      {text}
    </p>
  );
}
