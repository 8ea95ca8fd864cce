import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { send } from "../lib/api.ts";
import { count, number } from "../lib/format.ts";
import { changed, POLL_MS, queryClient, reload, resource } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";

const BUSY_POLL_MS = 700;

interface Index {
  notes: number;
  pending: number;
  failed: number;
  embedder_error: string | null;
}

/** A failure to load is left to the list below, which has the same to say. */
export function IndexStatus() {
  const { data: index } = useQuery({
    ...resource<Index>("notes", "/v1/index"),
    refetchInterval: ({ state }) => (state.data?.pending ? BUSY_POLL_MS : POLL_MS),
  });
  // Each note shows its own state too, so the rest of the page follows the indexer's progress.
  const lastPending = useRef(0);
  useEffect(() => {
    const pending = index?.pending ?? 0;
    if (pending < lastPending.current) {
      // Until the end, a slow load is left to finish, or it might never.
      if (pending) void queryClient.invalidateQueries({ queryKey: ["notes"] }, { cancelRefetch: false });
      else void reload("notes");
    }
    lastPending.current = pending;
  }, [index?.pending]);

  if (!index) return null;
  const { notes, pending, failed } = index;
  const done = Math.max(0, notes - pending);
  const text = pending
    ? `Reading: ${done} of ${count(notes, "note")}`
    : `${count(notes - failed, "note")} ready to search`;
  return (
    <>
      <section className="index-status" aria-label="Index">
        <output className="muted">
          {text}
          {failed > 0 && ` · ${number(failed)} unreadable`}
        </output>
        {pending > 0 && <progress aria-label="Reading" value={done} max={notes} />}
        <Button className="button quiet" disabled={pending > 0 || !notes} onClick={rebuild}>
          <Icon name="redo" />
          Read all again
        </Button>
      </section>
      {index.embedder_error && (
        <Notice problem>
          For now, search finds exact words only, and not their meaning. {index.embedder_error}
        </Notice>
      )}
    </>
  );
}

async function rebuild() {
  await send("POST", "/v1/index/rebuild");
  await changed("notes");
}
