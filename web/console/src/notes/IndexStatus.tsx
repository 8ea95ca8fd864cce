import { useEffect } from "react";
import { send } from "../lib/api.ts";
import { noteChanges } from "../lib/changes.ts";
import { count } from "../lib/format.ts";
import { useGet } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";
import { attempt } from "../ui/Toasts.tsx";

const POLL_MS = 700;
const POLL_AFTER_FAILURE_MS = 3000;

interface Index {
  notes: number;
  chunks: number;
  pending: number;
  failed: number;
  embedder_error: string | null;
}

export function IndexStatus() {
  const { data: index, error } = useGet<Index>("/v1/index", useValue(noteChanges));
  // While the indexer works, the whole page loads again, since each note shows its own state too.
  useEffect(() => {
    if (!index?.pending && !error) return;
    const timer = setTimeout(() => noteChanges.announce(), error ? POLL_AFTER_FAILURE_MS : POLL_MS);
    return () => clearTimeout(timer);
  }, [index, error]);

  if (error) return <Notice problem>{error.message}</Notice>;
  if (!index) return null;
  const { notes, chunks, pending, failed } = index;
  const done = Math.max(0, notes - pending);
  const text = pending
    ? `Indexing: ${done} of ${count(notes, "note")}`
    : `${count(notes, "note")} · ${count(chunks, "passage")} indexed`;
  return (
    <>
      <section className="index-status" aria-label="Index">
        <output className="muted">
          {text}
          {failed > 0 && ` · ${failed} failed`}
        </output>
        {pending > 0 && <progress aria-label="Indexing" value={done} max={notes} />}
        <button
          type="button"
          className="button quiet"
          aria-disabled={pending > 0}
          onClick={() => attempt(rebuild)}
        >
          <Icon name="redo" />
          Rebuild the index
        </button>
      </section>
      {index.embedder_error && <Notice problem>Search goes by keywords alone. {index.embedder_error}</Notice>}
    </>
  );
}

async function rebuild() {
  await send("POST", "/v1/index/rebuild");
  noteChanges.announce();
}
