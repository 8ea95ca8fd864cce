import { useEffect, useState, useSyncExternalStore } from "react";
import { useModel } from "../lib/account.ts";
import { Notice } from "../ui/Notice.tsx";
import { ChatHeader } from "./ChatHeader.tsx";
import { Composer } from "./Composer.tsx";
import { OpenChat } from "./OpenChat.ts";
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

function ChatView({ chat }: { chat: OpenChat }) {
  const state = useSyncExternalStore(chat.subscribe, chat.snapshot);
  const model = useModel();
  useEffect(() => {
    void chat.refresh();
    return () => void chat.close();
  }, [chat]);

  const empty = state.loaded && state.bubbles.length === 0;
  const hindered = state.live === "reconnecting" || state.live === "lost";
  return (
    <div className={empty ? "chat empty" : "chat"}>
      <ChatHeader chat={chat} details={state.chat} firstBubble={state.bubbles[0]} />
      {empty ? <Welcome /> : <Transcript chat={chat} state={state} />}
      <div className="chat-foot column">
        {state.problem && <Notice problem>{state.problem}</Notice>}
        {hindered && state.hindrance && <Notice problem>{state.hindrance}</Notice>}
        {state.live === "reconnecting" && <Notice>The connection dropped. Reconnecting…</Notice>}
        {state.live === "lost" && (
          <Notice problem>
            The connection is lost; the answer may be going on without it.{" "}
            <button type="button" className="link" onClick={() => chat.reconnect()}>
              Reconnect
            </button>
          </Notice>
        )}
        <Composer chat={chat} ready={state.loaded} live={state.live !== null} memory={state.chat?.memory} />
        {model?.offline && (
          <p className="offline-note">
            <strong>offline</strong> is not a language model: it only quotes your notes. Set{" "}
            <code>OPENAI_API_KEY</code> and <code>ANABRANCH_MODEL</code> for a real one.
          </p>
        )}
      </div>
    </div>
  );
}
