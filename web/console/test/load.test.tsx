// @vitest-environment jsdom

import { act, cleanup, render, renderHook, screen, waitFor } from "@testing-library/react";
import { afterEach, expect, test, vi } from "vitest";
import { useGet } from "../src/lib/load.ts";
import { IndexStatus } from "../src/notes/IndexStatus.tsx";
import { connectGateway } from "./gateway.ts";

afterEach(() => {
  cleanup();
  vi.useRealTimers();
});

test("a slow load is shown though versions pass, and one more follows it", async () => {
  const gateway = await connectGateway();
  const { result, rerender } = renderHook((version: number) => useGet("/slow", version), { initialProps: 0 });
  const slow = await gateway.next();
  rerender(1);
  rerender(2);
  slow.reply(200, { n: 1 });
  await waitFor(() => expect(result.current.data).toEqual({ n: 1 }));
  (await gateway.next()).reply(200, { n: 2 });
  await waitFor(() => expect(result.current.data).toEqual({ n: 2 }));
  expect(gateway.received).toHaveLength(2);
});

test("the index is polled again after a failure", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"], shouldAdvanceTime: true });
  const gateway = await connectGateway();
  render(<IndexStatus />);
  (await gateway.next()).reply(503);
  await screen.findByRole("alert");
  await act(async () => {});
  act(() => vi.advanceTimersByTime(3000));
  (await gateway.next()).reply(200, { notes: 2, chunks: 5, pending: 0, failed: 0 });
  await screen.findByText("2 notes · 5 passages indexed");
});
