import { useState } from "react";
import { withQuery } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { useGet, useList } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { NoteText, WholeText } from "./NoteText.tsx";
import { type Revision, restoreRevision } from "./notes.ts";

export function NoteDialog({ path, onClose }: { path: string; onClose: () => void }) {
  const [showsRevisions, setShowsRevisions] = useState(false);
  return (
    <Dialog title={path} onClose={onClose}>
      <Choice
        label="Part of the note"
        options={[
          [false, "Text"],
          [true, "Revisions"],
        ]}
        value={showsRevisions}
        onChange={setShowsRevisions}
      />
      {showsRevisions ? <Revisions path={path} /> : <NoteText path={path} />}
    </Dialog>
  );
}

function Revisions({ path }: { path: string }) {
  const list = useList<Revision>("notes", withQuery("/v1/note-revisions", { path }));
  return (
    <>
      <Loaded query={list}>
        {(revisions) => (
          <ul className="card rows" aria-label="Revisions">
            {revisions.map((revision, place) => (
              <Row key={revision.id} path={path} revision={revision} current={place === 0} />
            ))}
          </ul>
        )}
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

function Row({ path, revision, current }: { path: string; revision: Revision; current: boolean }) {
  const [open, setOpen] = useState(false);
  const { created_at, author, deleted } = revision;
  const facts = [moment(created_at), author === "agent" && "by the agent", deleted && "deleted"];
  return (
    <li className="revision">
      <div className="row-text">
        <strong>Revision {revision.revision}</strong> {current && <span className="tag">current</span>}
        <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      {!deleted && (
        <Button className="button quiet" aria-expanded={open} onClick={() => setOpen(!open)}>
          Preview
        </Button>
      )}
      {!current && !deleted && <Button onClick={() => restoreRevision(revision)}>Restore</Button>}
      {open && <Preview path={path} id={revision.id} />}
    </li>
  );
}

function Preview({ path, id }: { path: string; id: string }) {
  const revision = useGet<{ text: string | null }>("notes", `/v1/note-revisions/${id}`);
  return (
    <div className="preview">
      <Loaded query={revision}>
        {({ text }) =>
          text ? <WholeText path={path} text={text} /> : <p className="muted">This revision has no text.</p>
        }
      </Loaded>
    </div>
  );
}
