import { useEffect, useLayoutEffect, useRef, useState, useSyncExternalStore } from "react";
import { Conversation } from "./conversation.ts";
import type { ChatOptions } from "./options.ts";

const ACTIONS = [
  ...(["sendMessage", "edit", "regenerate", "abortRequest", "retry", "cancelQueued"] as const),
  ...(["load", "refresh", "loadOlder", "setMessages", "clearMessages", "resetConversation"] as const),
  ...(["approve", "deny", "addToolResult", "upload", "undo", "rate"] as const),
];

/**
 * A chat with the gateway at `apiUrl`, which may end in `/api/chat`. The functions that it returns keep their
 * identity between renders. Unmounting, or changing `sessionId`, stops a live answer and those queued behind
 * it, unless it is `waiting`.
 */
export function useChat<Metadata = Record<string, unknown>>(
  apiUrl: string,
  options: ChatOptions<Metadata> = {},
) {
  const [chat] = useState(() => new Conversation(apiUrl, options));
  const state = useSyncExternalStore(chat.subscribe, chat.snapshot, chat.snapshot);
  const givenSessionId = useRef(options.sessionId);
  const mounted = useRef(false);

  // A layout effect, so that the caller's own effects already send with this render's options.
  useLayoutEffect(() => {
    chat.url = apiUrl;
    chat.options = options;
    if (givenSessionId.current === options.sessionId) return;
    givenSessionId.current = options.sessionId;
    // `setMessages` may have moved to this session already, and brought its history.
    if (options.sessionId !== chat.snapshot().sessionId) chat.resetConversation(options.sessionId);
  });
  useEffect(() => {
    mounted.current = true;
    return () => {
      mounted.current = false;
      // StrictMode unmounts and mounts again at once, which must not end a request sent on mount.
      queueMicrotask(() => mounted.current || chat.close());
    };
  }, [chat]);
  const storedChat = options.loadHistory ? (options.chatId ?? options.sessionId) : undefined;
  useEffect(() => {
    if (storedChat !== undefined) void chat.load();
  }, [chat, storedChat]);

  const actions = Object.fromEntries(ACTIONS.map((name) => [name, chat[name]]));
  return { ...state, ...(actions as Pick<Conversation<Metadata>, (typeof ACTIONS)[number]>) };
}
