/** The calls that a turn waits for, each on a card with its arguments. */

import { useQuery } from "@tanstack/react-query";
import type { OpenCall, StoredMessage } from "anabranch-client";
import { getAll } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { useUnsent } from "./drafts.ts";
import { type EarlierRun, runLike, runsOutside } from "./earlierRuns.ts";
import { showExactly } from "./exactJson.ts";
import type { OpenChat } from "./OpenChat.ts";
import { toolLabel } from "./RoundCard.tsx";

const LONGEST_REASON = 2000;

interface Props {
  chat: OpenChat;
  turnId: string;
  expiresAt: string;
}

export function Approvals({ chat, turnId, expiresAt, calls }: Props & { calls: OpenCall[] }) {
  // No card shows before its warning is known. The other versions cannot change while this turn waits.
  const earlierRuns = useQuery({
    queryKey: ["earlier runs", turnId],
    queryFn: async ({ signal }) =>
      runsOutside(await getAll<StoredMessage>(`/v1/chats/${chat.id}/tree?deleted=true`, signal), turnId),
    staleTime: "static",
  });
  return (
    <Loaded query={earlierRuns}>
      {(runs) =>
        calls.map((call) =>
          call.needs === "approval" ? (
            <Card key={call.id} {...{ chat, turnId, expiresAt, call, runs }} />
          ) : (
            <Notice key={call.id}>
              This answer waits for the program that asked to run <code>{call.name}</code>.
            </Notice>
          ),
        )
      }
    </Loaded>
  );
}

function Card({ chat, turnId, expiresAt, call, runs }: Props & { call: OpenCall; runs: EarlierRun[] }) {
  const [reason = "", setReason] = useUnsent<string>(`reason ${turnId} ${call.id}`);
  const earlier = runLike(call, runs);
  const decide = async (approve: boolean) => {
    if (await chat.decide(call.id, approve, reason.trim() || undefined)) setReason(undefined);
  };
  const label = toolLabel(call.name);
  return (
    <section className="approval tool" aria-label={`Approval of ${call.name}`}>
      <h2>
        <Icon name="shield" />
        <span>Allow this? {label}</span>
        {label !== call.name && <code>{call.name}</code>}
      </h2>
      <pre tabIndex={0}>{showExactly(call.arguments)}</pre>
      {earlier && (
        <Notice>
          {earlier.isSame ? "This call" : "This tool"} already ran in another version of this chat, on{" "}
          {moment(earlier.at)}. Allowing it runs it again.
          {!earlier.isSame && <pre>{showExactly(earlier.arguments)}</pre>}
        </Notice>
      )}
      <div className="toolbar">
        <input
          className="field"
          aria-label="Reason, if you deny"
          placeholder="Reason, if you deny"
          maxLength={LONGEST_REASON}
          value={reason}
          onChange={(event) => setReason(event.target.value)}
        />
        <Button onClick={() => decide(false)}>Deny</Button>
        <Button className="button primary" onClick={() => decide(true)}>
          Allow
        </Button>
      </div>
      <p className="muted">It runs only if you allow it, by {moment(expiresAt)}.</p>
    </section>
  );
}
