import { useQuery } from "@tanstack/react-query";
import type { TurnState } from "anabranch-client";
import { getAll } from "../lib/api.ts";

/** The user's turns that wait for an approval, each with only those calls. A turn may also wait for a program's tool. */
export function useWaitingTurns() {
  return useQuery({
    queryKey: ["chats", "waiting"],
    async queryFn({ signal }) {
      const turns = await getAll<TurnState>("/v1/turns?status=waiting", signal);
      return turns
        .map((turn) => ({ ...turn, calls: (turn.calls ?? []).filter(({ needs }) => needs === "approval") }))
        .filter(({ calls }) => calls.length);
    },
  });
}
