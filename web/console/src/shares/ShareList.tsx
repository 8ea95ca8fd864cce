import { useAccount } from "../lib/account.ts";
import { withQuery } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { chatAddress } from "../lib/route.ts";
import { Button } from "../ui/Button.tsx";
import { CopyButton } from "../ui/CopyButton.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { readersOf, revokeShare, type Share } from "./shares.ts";
import "./shares.css";

/** The user's shares: those of one chat, or all. */
export function ShareList({ chatId }: { chatId?: string }) {
  const list = useList<Share>("chats", withQuery("/v1/shares", { chat_id: chatId }));
  return (
    <>
      <Loaded query={list}>
        {(shares) =>
          shares.length ? (
            <ul className="card rows shares" aria-label="Links">
              {shares.map((share) => (
                <Row key={share.id} share={share} withTitle={!chatId} />
              ))}
            </ul>
          ) : (
            <p className="card nothing">{chatId ? "This chat is not shared." : "You share no chat."}</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

function Row({ share, withTitle }: { share: Share; withTitle: boolean }) {
  const { org } = useAccount();
  const { url, chat_id, title, audience, created_at, expires_at } = share;
  const facts = [
    readersOf(audience, org),
    `made ${moment(created_at)}`,
    expires_at && `ends ${moment(expires_at)}`,
  ];
  return (
    <li>
      <div className="row-text">
        {withTitle && (
          <a href={chatAddress(chat_id)} dir="auto">
            {title || "Untitled chat"}
          </a>
        )}
        <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      <div className="toolbar">
        <input
          className="field"
          aria-label="Link"
          readOnly
          value={url}
          onFocus={({ target }) => target.select()}
        />
        <CopyButton text={url} label="Copy the link" />
        <Button onClick={() => revokeShare(share)}>Revoke</Button>
      </div>
    </li>
  );
}
