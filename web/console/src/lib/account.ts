import { createContext, use } from "react";
import { StoredValue, useValue } from "./value.ts";

export interface Model {
  id: string;
  default: boolean;
  offline: boolean;
}

export interface Account {
  user_id: string;
  admin: boolean;
  models: Model[];
}

export const AccountContext = createContext<Account>({ user_id: "", admin: false, models: [] });

export const chosenModel = new StoredValue<string | null>(localStorage, "anabranch.model", null);

export const useAccount = () => use(AccountContext);

/** The model that the user chose, while the server still offers it; else the default. */
export function useModel(): Model | undefined {
  const { models } = useAccount();
  const chosen = useValue(chosenModel);
  return models.find((model) => model.id === chosen) ?? models.find((model) => model.default);
}
