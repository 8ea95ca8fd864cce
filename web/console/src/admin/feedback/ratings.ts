import type { Reply } from "anabranch-client";
import { useAccount } from "../../lib/account.ts";
import { useOrgs } from "../org.ts";

export type RatedAnswer = Reply<"RatedAnswer">;

/** An agent with its version, such as `support@3`. The settings file numbers its versions apart. */
export function agentOf({ agent, agent_version, agent_source }: RatedAnswer): string | null {
  return agent_source === "org" ? `${agent}@${agent_version}` : agent;
}

/** Gives a function that tells whether the gateway lets this admin inspect and replay an answer. */
export function useMayInspect() {
  const account = useAccount();
  const orgs = useOrgs().data;
  return ({ share, user, org }: RatedAnswer) =>
    share ||
    (user === account.user_id && org === account.org) ||
    Boolean(orgs?.find(({ id }) => id === org)?.support_access);
}
