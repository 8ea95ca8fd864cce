import type { OpenCall } from "anabranch-client";
import { type Chat, titleOf } from "../chat/chats.ts";
import { useGet } from "../lib/queries.ts";
import { chatAddress } from "../lib/route.ts";
import { RowText } from "../ui/Listed.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { useWaitingTurns } from "./approvals.ts";

export default function ApprovalsPage() {
  return (
    <Loaded query={useWaitingTurns()}>
      {(turns) =>
        turns.length ? (
          <ul className="card rows" aria-label="Approvals">
            {turns.map(({ id, chat_id, calls }) => (
              <Row key={id} chatId={chat_id} calls={calls} />
            ))}
          </ul>
        ) : (
          <p className="card nothing">Nothing waits for your approval.</p>
        )
      }
    </Loaded>
  );
}

function Row({ chatId, calls }: { chatId: string; calls: OpenCall[] }) {
  const chat = useGet<Chat>("chats", `/v1/chats/${chatId}`).data;
  return (
    <li>
      <RowText facts={calls.map(({ name }) => name)}>
        <strong className="clamped">{chat ? titleOf(chat) : "A chat"}</strong>
      </RowText>
      <a className="button" href={chatAddress(chatId)}>
        Review
      </a>
    </li>
  );
}
