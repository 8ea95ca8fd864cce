/** The calls that a turn waits for, each on a card with its arguments. */

import { useQuery } from "@tanstack/react-query";
import { download, type OpenCall, resumeTurn, type StoredMessage, type TurnState } from "anabranch-client";
import { connection, getAll } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { changed } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { useUnsent } from "./drafts.ts";
import { type EarlierRun, runLike, runsOutside } from "./earlierRuns.ts";
import { parseExactly, showExactly } from "./exactJson.ts";
import { toolLabel } from "./RoundCard.tsx";

const LONGEST_REASON = 2000;

interface Props {
  turnId: string;
  expiresAt: string;
}

export function Approvals({ chatId, turnId, expiresAt }: Props & { chatId: string }) {
  // The stream does not tell when another tab settles one call of several, so the turn is asked.
  const turn = useQuery({
    queryKey: ["chats", turnId, "calls", expiresAt],
    async queryFn({ client, signal }) {
      const body = await download(connection, `/v1/turns/${turnId}`, signal);
      const { calls } = parseExactly(await body.text()) as TurnState;
      // No card shows before its warning is known. The other versions cannot change while this turn waits.
      const runs = await client.ensureQueryData({
        queryKey: ["earlier runs", turnId],
        queryFn: async () =>
          runsOutside(await getAll<StoredMessage>(`/v1/chats/${chatId}/tree?deleted=true`), turnId),
      });
      return { calls, runs };
    },
    structuralSharing: false,
    gcTime: 0,
  });
  return (
    <Loaded query={turn}>
      {({ calls, runs }) =>
        calls?.map((call) =>
          call.needs === "approval" ? (
            <Card key={call.id} {...{ turnId, expiresAt, call, runs }} />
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

function Card({ turnId, expiresAt, call, runs }: Props & { call: OpenCall; runs: EarlierRun[] }) {
  const [reason = "", setReason] = useUnsent<string>(`reason ${turnId} ${call.id}`);
  const earlier = runLike(call, runs);
  const decide = async (approve: boolean) => {
    const decision = { id: call.id, approve, reason: (!approve && reason.trim()) || undefined };
    // A decision is not sent late, when the user may have changed their mind.
    await resumeTurn({ ...connection, maxRetries: 0 }, turnId, [decision]).finally(() => changed("chats"));
    setReason(undefined);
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
