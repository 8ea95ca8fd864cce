import type { Reply } from "anabranch-client";
import { send, withQuery } from "../../lib/api.ts";
import { moment } from "../../lib/format.ts";
import { changed, useList } from "../../lib/queries.ts";
import { readersOf } from "../../shares/shares.ts";
import { Button } from "../../ui/Button.tsx";
import { Listed, RowText } from "../../ui/Listed.tsx";
import { confirmed } from "../../ui/Prompts.tsx";
import { toast } from "../../ui/toast.ts";
import { useOrg, useOrgs, useUserName } from "../org.ts";

type Link = Reply<"MemberShare">;

export default function LinksPage() {
  const list = useList<Link>("people", withQuery("/v1/shares", { all: true, org: useOrg() }));
  const orgs = useOrgs().data;
  const nameOf = useUserName();
  const readers = ({ audience, org }: Link) =>
    audience === "anyone" && orgs?.find(({ id }) => id === org)?.public_shares === false
      ? `${readersOf("org", org)}, while public links are off`
      : readersOf(audience, org);
  return (
    <>
      <p className="muted">
        The links that members have made to their chats. You can revoke one, but not open it.
      </p>
      <Listed label="Links" list={list} nothing="Nobody shares a chat.">
        {(link) => (
          <li key={link.id}>
            <RowText
              facts={[
                readers(link),
                `made ${moment(link.created_at)}`,
                link.expires_at && `ends ${moment(link.expires_at)}`,
              ]}
            >
              <strong>{nameOf(link.user, link.org)}</strong>
            </RowText>
            <Button onClick={() => revoke(link)}>Revoke</Button>
          </li>
        )}
      </Listed>
    </>
  );
}

async function revoke({ id, user, org }: Link): Promise<void> {
  const effect = "It stops working for all who have it. The chat stays.";
  if (!(await confirmed(`Revoke this link of ${user}?`, effect, "Revoke"))) return;
  await send("DELETE", withQuery(`/v1/shares/${id}`, { org }));
  toast("That link no longer works.");
  await Promise.all([changed("people"), changed("chats")]);
}
