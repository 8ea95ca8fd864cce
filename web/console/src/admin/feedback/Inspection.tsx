import { useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { getAll, withQuery } from "../../lib/api.ts";
import { count } from "../../lib/format.ts";
import { Dialog } from "../../ui/Dialog.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { Notice } from "../../ui/Notice.tsx";
import { Folded } from "../Folded.tsx";
import type { RatedAnswer } from "./ratings.ts";

type ModelCall = Reply<"ModelRequest">;

const CAVEATS = {
  exact: null,
  partly_erased: "A note or a message was erased since, so some text is missing.",
  inferred: "The worker stopped during this call. This is the request with which the next one repeated it.",
  missing: "This request was not recorded.",
};

/** Each request that the model was sent for an answer, and its reply. */
export function Inspection({ rated, onClose }: { rated: RatedAnswer; onClose: () => void }) {
  const path = withQuery(`/v1/turns/${rated.turn_id}/requests`, { org: rated.org });
  // Each read is an entry in the audit log, so there is one for each time that this is opened.
  const calls = useQuery({
    queryKey: ["inspection", path],
    queryFn: () => getAll<ModelCall>(path),
    staleTime: "static",
    gcTime: 0,
  });
  return (
    <Dialog title="What the model was sent" detail="The audit log records that you looked." onClose={onClose}>
      <Loaded query={calls}>
        {(all) =>
          all.map((call, place) => (
            <details key={`${call.at} ${call.round}`} className="model-call" open={place === all.length - 1}>
              <summary>
                Call {place + 1} of {all.length}: {call.model}
                {call.purpose === "summary" && ", for a summary"}
                {call.status !== "done" && ` (${call.status})`}
              </summary>
              <Sent {...call} />
            </details>
          ))
        }
      </Loaded>
    </Dialog>
  );
}

function Sent({ record, messages, tools, params, reply }: ModelCall) {
  return (
    <div className="sent">
      {CAVEATS[record] && <Notice>{CAVEATS[record]}</Notice>}
      {messages.map((message, place) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: a message is known by its place
        <Message key={place} message={message} />
      ))}
      {reply && <Message message={{ role: "the model's reply", ...reply }} />}
      <Folded summary={`${count(tools.length, "tool")} offered`} value={tools} />
      <Folded summary="Parameters" value={params} />
    </div>
  );
}

/** A message in the form of any provider's API: its text as text, and whatever else it has as JSON. */
function Message({ message: { role, content, ...rest } }: { message: Record<string, unknown> }) {
  const parts = [content].flat().map((part) => (part as { text?: string } | null)?.text ?? part);
  const extras = Object.entries(rest).filter(([, value]) => [value].flat().some((each) => each !== null));
  const texts = [...parts, extras.length > 0 && Object.fromEntries(extras)]
    .filter(Boolean)
    .map((part) => (typeof part === "string" ? part : JSON.stringify(part, null, 2)));
  return (
    <div className="card padded">
      <p className="muted hint">{String(role ?? rest.type)}</p>
      <p className="verbatim" dir="auto">
        {texts.join("\n\n")}
      </p>
    </div>
  );
}
