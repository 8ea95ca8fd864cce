import { useAccount } from "../lib/account.ts";
import { withQuery } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { moveByRows } from "../ui/keys.ts";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { deleteNote, eraseNote, type NoteSummary, readingOf, restoreNote, sharedFolderOf } from "./notes.ts";

export type Which = "current" | "failed" | "deleted";

const SHOWN_TAGS = 5;
const STATUS_TAGS = { pending: "being read", partial: "partly read", failed: "unreadable", indexed: null };
const NOTHING: Record<Which, string> = {
  current: "No notes yet.",
  failed: "No note is unreadable.",
  deleted: "No deleted notes.",
};

interface Props {
  which: Which;
  name: string;
  tag: string | undefined;
  onOpen: (path: string) => void;
}

export function NoteList({ which, name, tag, onOpen }: Props) {
  const deleted = which === "deleted";
  const status = which === "failed" && which;
  const list = useList<NoteSummary>(
    "notes",
    withQuery("/v1/notes", { q: name, tag, status, deleted, limit: 50 }),
  );
  return (
    <>
      <Loaded query={list}>
        {(notes) =>
          notes.length ? (
            <ul
              className="card rows"
              aria-label="Notes"
              tabIndex={-1}
              onKeyDown={(event) => moveByRows(event, "li")}
            >
              {notes.map((note) =>
                deleted ? (
                  <DeletedRow key={note.path} note={note} />
                ) : (
                  <Row key={note.path} note={note} onOpen={onOpen} />
                ),
              )}
            </ul>
          ) : (
            <p className="card nothing">{name || tag ? "No note matches." : NOTHING[which]}</p>
          )
        }
      </Loaded>
      <p className="key-hint">↑ ↓ move between notes</p>
      <ShowMore list={list} />
    </>
  );
}

function Row({ note, onOpen }: { note: NoteSummary; onOpen: (path: string) => void }) {
  const { path, tags } = note;
  const { status, reason } = readingOf(note);
  const { admin } = useAccount();
  const shared = sharedFolderOf(path);
  return (
    <li>
      <Icon name="note" />
      <div className="row-text">
        <div className="note-name">
          <Button className="clipped" onClick={() => onOpen(path)}>
            {path}
          </Button>
          {tags.slice(0, SHOWN_TAGS).map((tag) => (
            <span key={tag} className="tag">
              {tag}
            </span>
          ))}
          {tags.length > SHOWN_TAGS && <span className="tag">{tags.length - SHOWN_TAGS} more</span>}
          {shared && (
            <span className="tag pending">shared with {note.readers.join(", ") || shared.readers}</span>
          )}
          {STATUS_TAGS[status] && <span className={`tag ${status}`}>{STATUS_TAGS[status]}</span>}
        </div>
        {reason && <p className="muted">{reason}</p>}
      </div>
      <time className="muted">{moment(note.updated_at)}</time>
      <IconButton
        icon="bin"
        label={`Delete ${path}`}
        disabled={shared && !admin}
        onClick={() => deleteNote(path)}
      />
    </li>
  );
}

function DeletedRow({ note: { path, updated_at } }: { note: NoteSummary }) {
  return (
    <li>
      <div className="row-text">
        <strong>{path}</strong>
        <p className="muted">Deleted {moment(updated_at)}</p>
      </div>
      <Button aria-label={`Restore ${path}`} onClick={() => restoreNote(path)}>
        Restore
      </Button>
      <Button className="button quiet" aria-label={`Erase ${path}`} onClick={() => eraseNote(path)}>
        Erase
      </Button>
    </li>
  );
}
