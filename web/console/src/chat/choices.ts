/** Which agent and model a turn of this page asks for. */

import type { SendOptions } from "anabranch-client";
import type { Account } from "../lib/account.ts";
import { userValue } from "../lib/session.ts";

/** What goes with every turn that this page starts. */
export type TurnChoices = Pick<
  SendOptions<never>,
  "agent" | "switchAgent" | "model" | "timezone" | "private"
>;

/** The agent that new chats start with. */
export const chosenAgent = userValue<string | null>("agent", null);

/** By agent, since each has a default model and a list of its own. */
export const chosenModels = userValue<Record<string, string>>("models", {});

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();

/** The choices for a turn with this agent, or with the default one if the user has no such agent. */
export function choicesFor(account: Account, agentName: string | null | undefined): TurnChoices {
  const agent = agentNamed(account, agentName);
  if (!agent) return { timezone: timeZone };
  const models = modelsOf(account, agent.name);
  const wanted = [chosenModels.current[agent.name], agent.model];
  const model = wanted.find((name) => name && models.includes(name)) ?? models[0];
  // The page follows handoffs itself, so the agent that it names is always the one that it means.
  return { agent: agent.name, switchAgent: true, model, timezone: timeZone };
}

/** The models that both this agent and the user may use. */
export function modelsOf(account: Account, agentName: string | undefined): string[] {
  const ofAgent = agentNamed(account, agentName)?.models ?? [];
  return account.models.map(({ id }) => id).filter((id) => ofAgent.includes(id));
}

export function agentNamed({ agents }: Account, name: string | null | undefined) {
  return agents.find((agent) => agent.name === name) ?? agents[0];
}
