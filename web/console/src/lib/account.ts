import type { Agent, Reply } from "anabranch-client";
import { createContext, use } from "react";

export type Model = Reply<"ModelInfo">;

/** Who is signed in, and what they may choose from. The default agent comes first. */
export interface Account extends Pick<Reply<"Me">, "user_id" | "org" | "admin" | "operator"> {
  models: Model[];
  agents: Agent[];
}

export const AccountContext = createContext<Account>({
  user_id: "",
  org: null,
  admin: false,
  operator: false,
  models: [],
  agents: [],
});

export const useAccount = () => use(AccountContext);
