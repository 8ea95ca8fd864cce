import { withQuery } from "../lib/api.ts";
import { noteChanges } from "../lib/changes.ts";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Icon } from "../ui/Icon.tsx";
import { IconButton } from "../ui/IconButton.tsx";
import { Notice } from "../ui/Notice.tsx";
import { attempt } from "../ui/Toasts.tsx";
import { deleteNote, type NoteSummary, restoreNote } from "./notes.ts";

interface Props {
  tag: string | undefined;
  inBin: boolean;
  onOpen: (path: string) => void;
  onTag: (tag: string) => void;
}

export function NoteList({ tag, inBin, onOpen, onTag }: Props) {
  const path = withQuery("/v1/notes", { tag, deleted: inBin, limit: 50 });
  const { items, error, more } = useList<NoteSummary>(path, useValue(noteChanges));
  if (error) return <Notice problem>{error.message}</Notice>;
  if (!items) return null;
  if (!items.length) return <p className="card nothing">{inBin ? "No deleted notes." : "No notes yet."}</p>;
  return (
    <>
      <ul className="card note-list" aria-label="Notes">
        {items.map((note) => (
          <li key={note.path}>
            <Icon name="note" />
            <div className="note-name">
              <button type="button" className="clipped" disabled={inBin} onClick={() => onOpen(note.path)}>
                {note.path}
              </button>
              {note.tags.map((name) => (
                <button key={name} type="button" className="tag" onClick={() => onTag(name)}>
                  {name}
                </button>
              ))}
              {!inBin && note.status === "pending" && <span className="tag pending">indexing</span>}
              {!inBin && note.status === "failed" && (
                <span className="tag failed" title={note.error ?? undefined}>
                  not indexed
                </span>
              )}
            </div>
            <time className="muted">{moment(note.updated_at)}</time>
            <IconButton
              icon={inBin ? "undo" : "bin"}
              label={`${inBin ? "Restore" : "Delete"} ${note.path}`}
              onClick={() => attempt(() => (inBin ? restoreNote : deleteNote)(note.path))}
            />
          </li>
        ))}
      </ul>
      {more && (
        <button type="button" className="button quiet" onClick={more}>
          Show more
        </button>
      )}
    </>
  );
}
