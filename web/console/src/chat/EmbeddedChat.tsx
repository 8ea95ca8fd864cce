import { useState } from "react";
import { ChatView } from "./ChatPage.tsx";
import { OpenChat } from "./OpenChat.ts";

/**
 * A new private chat with one agent, such as the draft `support@3`, for use inside another page. It fills its parent,
 * and leaves the address alone. Another `agent` or `key` starts it afresh.
 */
export function EmbeddedChat({ agent }: { agent: string }) {
  return <WithAgent key={agent} agent={agent} />;
}

function WithAgent({ agent }: { agent: string }) {
  const [chat] = useState(() => new OpenChat(undefined, agent));
  return <ChatView chat={chat} />;
}
