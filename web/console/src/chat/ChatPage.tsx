import { useQuery } from "@tanstack/react-query";
import { useEffect, useState, useSyncExternalStore } from "react";
import { useAccount } from "../lib/account.ts";
import { resource, statusOf } from "../lib/queries.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { LoadFailure } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { ChatHeader } from "./ChatHeader.tsx";
import { Composer } from "./Composer.tsx";
import type { Chat } from "./chats.ts";
import { choicesFor, chosenModels } from "./choices.ts";
import { OpenChat, type OpenChatState } from "./OpenChat.ts";
import { PrivateSwitch } from "./Privacy.tsx";
import { Transcript } from "./Transcript.tsx";
import { Welcome } from "./Welcome.tsx";
import "./chat.css";
import "./answer.css";

export function ChatPage({ chatId }: { chatId: string | undefined }) {
  const [open, setOpen] = useState(() => ({ chat: new OpenChat(chatId), key: 0 }));
  // A new chat that has just got its id is still the same chat, and keeps its stream.
  if (open.chat.id !== chatId) setOpen({ chat: new OpenChat(chatId), key: open.key + 1 });
  return <ChatView key={open.key} chat={open.chat} />;
}

export function ChatView({ chat }: { chat: OpenChat }) {
  const state = useSyncExternalStore(chat.subscribe, chat.snapshot);
  const account = useAccount();
  // The choices are made anew when the user picks a model, here or in another tab.
  useValue(chosenModels);
  const choices = choicesFor(account, chat.agent);
  const model = account.models.find(({ id }) => id === choices.model);
  const { data: details } = useQuery({
    ...resource<Chat>("chats", `/v1/chats/${chat.id}`),
    enabled: chat.id !== undefined,
  });
  useEffect(() => {
    const saveUnsent = () => chat.saveUnsent();
    addEventListener("pagehide", saveUnsent);
    chat.watch();
    return () => {
      removeEventListener("pagehide", saveUnsent);
      void chat.close();
    };
  }, [chat]);

  const gone = [404, 422].includes(statusOf(state.loadFailure) ?? 0);
  const empty = state.loaded && state.bubbles.length === 0;
  return (
    <div className={empty || gone ? "chat empty" : "chat"}>
      {!chat.embeddedAgent && (
        <ChatHeader chat={chat} details={gone ? undefined : details} firstBubble={state.bubbles[0]} />
      )}
      {gone ? (
        <Gone />
      ) : empty ? (
        <Welcome chat={chat} agent={choices.agent} />
      ) : (
        <Transcript chat={chat} state={state} />
      )}
      <div className="chat-foot column">
        {!gone && <Troubles chat={chat} state={state} />}
        <Composer chat={chat} state={state} ready={state.loaded && !gone} choices={choices} />
        {!chat.id && !state.live && !chat.embeddedAgent && <PrivateSwitch chat={chat} />}
        {model?.offline && !chat.embeddedAgent && (
          <p className="offline-note">
            <strong>offline</strong> is not a language model: it only quotes your notes. Set{" "}
            <code>OPENAI_API_KEY</code> and <code>ANABRANCH_MODEL</code> for a real one.
          </p>
        )}
      </div>
    </div>
  );
}

function Gone() {
  return (
    <div className="welcome column">
      <h2>This chat is not here</h2>
      <p className="muted">
        If it was deleted, it may still be in <a href="#/bin">the bin</a>.
      </p>
    </div>
  );
}

function Troubles({ chat, state }: { chat: OpenChat; state: OpenChatState }) {
  const { loadFailure, refusal, live, hindrance } = state;
  return (
    <>
      {loadFailure && <LoadFailure error={loadFailure} />}
      {refusal?.behind && (
        <Notice>This chat had gone on elsewhere. Read what is new, then send again.</Notice>
      )}
      {refusal && !refusal.behind && <Notice problem>{refusal.text}</Notice>}
      {(live === "reconnecting" || live === "lost") && hindrance && <Notice problem>{hindrance}</Notice>}
      {live === "reconnecting" && <Notice>The connection dropped. Reconnecting…</Notice>}
      {live === "lost" && (
        <Notice problem action={<Button onClick={() => chat.reconnect()}>Reconnect</Button>}>
          The connection is lost; the answer may be going on without it.
        </Notice>
      )}
    </>
  );
}
