import { act, renderHook, waitFor } from "@testing-library/react";
import { StrictMode } from "react";
import { expect } from "vitest";
import type { ChatOptions, SendOptions } from "../src/index.ts";
import { useChat } from "../src/useChat.ts";
import { startGateway } from "./gateway.ts";

export type Options = ChatOptions<{ page: string }>;

/** Mounts the hook before a gateway that the test plays. */
export async function setUp(options: Options = {}) {
  const gateway = await startGateway();
  const hook = renderHook((props: Options) => useChat(gateway.url, { retryDelayMs: 1, ...props }), {
    initialProps: options,
    wrapper: StrictMode,
  });
  const chat = () => hook.result.current;
  const texts = () => chat().messages.map((message) => message.content);
  return {
    ...hook,
    gateway,
    chat,
    texts,
    ask(text = "Hi", overrides?: SendOptions<{ page: string }>) {
      act(() => void chat().sendMessage(text, overrides));
      return gateway.next();
    },
    retry() {
      act(() => void chat().retry());
      return gateway.next();
    },
    becomes: (status: string) => waitFor(() => expect(chat().status).toBe(status)),
    shows: (...expected: string[]) => waitFor(() => expect(texts()).toEqual(expected)),
  };
}
