/** How the other pages lead to an agent's. */

import type { RatedAnswer } from "../admin/feedback/ratings.ts";
import { chosenOrg } from "../admin/org.ts";
import { Value } from "../lib/value.ts";

export const agentAddress = (name: string) => `#/agents/${name}`;

/** The rating from which the admin has come to replay its turn. */
export const cameToReplay = new Value<RatedAnswer | null>(null);

export function openReplay(rated: RatedAnswer): void {
  cameToReplay.put(rated);
  chosenOrg.put(rated.org ?? "");
  location.hash = agentAddress(rated.agent ?? "");
}
