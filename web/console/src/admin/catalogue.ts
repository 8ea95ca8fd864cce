/** All of an organisation's agents and models, whatever the admin's own limits allow. */

import { useQuery } from "@tanstack/react-query";
import type { Agent, Reply } from "anabranch-client";
import { getAll, withQuery } from "../lib/api.ts";

export type Model = Reply<"ModelInfo">;

export const useAgents = (org: string | null) => useCatalogue<Agent>("/v1/agents", org);
export const useModels = (org: string | null) => useCatalogue<Model>("/v1/models", org);

// They belong to the topic "account", so that a change also reaches the pickers of the chat page.
function useCatalogue<Item>(route: string, org: string | null) {
  const path = withQuery(route, { all: true, org });
  return useQuery({ queryKey: ["account", path], queryFn: ({ signal }) => getAll<Item>(path, signal) });
}
