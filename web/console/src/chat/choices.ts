import { useModel } from "../lib/account.ts";

/** What goes with every turn that this page starts, under the gateway's names. */
export interface TurnChoices {
  model?: string | undefined;
  timezone?: string | undefined;
}

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();

export function useChoices(): TurnChoices {
  return { model: useModel()?.id, timezone: timeZone };
}
