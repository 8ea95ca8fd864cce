import type { Reply } from "anabranch-client";
import { useState } from "react";
import { send, withQuery } from "../../lib/api.ts";
import { count, moment } from "../../lib/format.ts";
import { changed, useList } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { Choice } from "../../ui/Choice.tsx";
import { Listed, RowText } from "../../ui/Listed.tsx";
import { toast } from "../../ui/toast.ts";
import { Folded } from "../Folded.tsx";
import { useOrg } from "../org.ts";

type Delivery = Reply<"Delivery">;

const STATUSES: [string, string][] = [
  ["", "All"],
  ["pending", "Pending"],
  ["delivered", "Delivered"],
  ["failed", "Failed"],
];
const TAGS = { pending: "tag", delivered: "tag done", failed: "tag failed" };

export default function DeliveriesPage() {
  const org = useOrg();
  const [status, setStatus] = useState("");
  const list = useList<Delivery>("logs", withQuery("/v1/webhook-deliveries", { org, status }));
  const nothing =
    status || org ? "No delivery matches." : "Nothing was sent yet. Webhooks are set in the settings file.";
  return (
    <>
      <Choice label="Status" options={STATUSES} value={status} onChange={setStatus} />
      <Listed label="Deliveries" list={list} nothing={nothing}>
        {(delivery) => <Row key={delivery.id} {...delivery} />}
      </Listed>
    </>
  );
}

function Row({ id, webhook, type, data, status, attempts, error, created_at, next_attempt_at }: Delivery) {
  const retry = async () => {
    await send("POST", `/v1/webhook-deliveries/${id}/retry`);
    toast("It will be sent again.");
    await changed("logs");
  };
  const facts = [
    moment(created_at),
    count(attempts, "attempt"),
    status !== "delivered" && error,
    next_attempt_at && `next at ${moment(next_attempt_at)}`,
  ];
  return (
    <li>
      <RowText facts={facts}>
        <Folded summary={`${type} to ${webhook}`} value={{ "webhook-id": id, data }} />
      </RowText>
      <span className={TAGS[status]}>{status}</span>
      <Button onClick={retry}>{status === "pending" ? "Send now" : "Send again"}</Button>
    </li>
  );
}
