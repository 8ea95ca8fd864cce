import { useState } from "react";
import { withQuery } from "../lib/api.ts";
import { noteChanges } from "../lib/changes.ts";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Choice } from "../ui/Choice.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Notice } from "../ui/Notice.tsx";
import { attempt } from "../ui/Toasts.tsx";
import { NoteText } from "./NoteText.tsx";
import { type Revision, restoreRevision } from "./notes.ts";

export function NoteDialog({ path, onClose }: { path: string; onClose: () => void }) {
  const [showsRevisions, setShowsRevisions] = useState(false);
  return (
    <Dialog title={path} onClose={onClose}>
      <div className="toolbar">
        <Choice
          label="Part of the note"
          options={[
            [false, "Text"],
            [true, "Revisions"],
          ]}
          value={showsRevisions}
          onChange={setShowsRevisions}
        />
      </div>
      {showsRevisions ? <Revisions path={path} /> : <NoteText path={path} />}
    </Dialog>
  );
}

function Revisions({ path }: { path: string }) {
  const { items, error, more } = useList<Revision>(
    withQuery("/v1/note-revisions", { path }),
    useValue(noteChanges),
  );
  if (error) return <Notice problem>{error.message}</Notice>;
  if (!items) return null;
  return (
    <>
      <ul className="card note-list" aria-label="Revisions">
        {items.map((revision, place) => (
          <li key={revision.id}>
            <div className="revision">
              <strong>Revision {revision.revision}</strong>
              <p className="muted">
                {[
                  moment(revision.created_at),
                  revision.author === "agent" && "by the agent",
                  revision.deleted && "deleted",
                ]
                  .filter(Boolean)
                  .join(" · ")}
              </p>
            </div>
            {place === 0 && <span className="tag">current</span>}
            {place > 0 && !revision.deleted && (
              <button
                type="button"
                className="button"
                onClick={() => attempt(() => restoreRevision(revision))}
              >
                Restore
              </button>
            )}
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
