import type { Reply } from "anabranch-client";
import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { withQuery } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { useGet, useList } from "../lib/queries.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { named } from "../ui/Select.tsx";
import { NoteDetails } from "./NoteDetails.tsx";
import { NoteText, WholeText } from "./NoteText.tsx";
import { type Revision, restoreRevision, saveOriginal, sharedFolderOf } from "./notes.ts";

export function NoteDialog({ path, onClose }: { path: string; onClose: () => void }) {
  const [part, setPart] = useState("Text");
  const { admin, operator } = useAccount();
  const mayChange = path.startsWith("common/") ? operator : admin || !sharedFolderOf(path);
  const parts = mayChange ? ["Text", "Revisions", "Details"] : ["Text", "Revisions"];
  return (
    <Dialog title={path} onClose={onClose}>
      <Choice label="Part of the note" options={named(parts)} value={part} onChange={setPart} />
      {part === "Text" && <NoteText path={path} />}
      {part === "Revisions" && <Revisions path={path} />}
      {part === "Details" && <NoteDetails path={path} />}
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
      {!deleted && (
        <IconButton
          icon="download"
          label={`Download revision ${revision.revision}`}
          onClick={() => saveOriginal(revision)}
        />
      )}
      {open && <Preview path={path} id={revision.id} />}
    </li>
  );
}

function Preview({ path, id }: { path: string; id: string }) {
  const revision = useGet<Reply<"RevisionWithText">>("notes", `/v1/note-revisions/${id}`);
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
