import { useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { send } from "../lib/api.ts";
import { count, number } from "../lib/format.ts";
import { changed, resource } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";

/** The feed tells of the user's own notes, but `pending` also waits for shared notes, chats and the embedder. */
const POLL_MS = 700;

/** A failure to load is left to the list below, which has the same to say. */
export function IndexStatus() {
  const { data: index } = useQuery({
    ...resource<Reply<"IndexStatus">>("notes", "/v1/index"),
    refetchInterval: ({ state }) => Boolean(state.data?.pending) && POLL_MS,
  });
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
