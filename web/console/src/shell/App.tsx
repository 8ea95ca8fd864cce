import { useState } from "react";
import { type Account, AccountContext, type Model } from "../lib/account.ts";
import { get, getItems } from "../lib/api.ts";
import { apiKey } from "../lib/key.ts";
import { useLoad } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Shell } from "./Shell.tsx";
import { SignIn } from "./SignIn.tsx";
import "./shell.css";

export function App() {
  const key = useValue(apiKey);
  return key ? <SignedIn key={key} /> : <SignIn />;
}

function SignedIn() {
  const [tries, setTries] = useState(0);
  const { data: account, error } = useLoad(loadAccount, tries);
  if (error) return <SignIn problem={error.message} onRetry={() => setTries(tries + 1)} />;
  if (!account) return null;
  return (
    <AccountContext value={account}>
      <Shell />
    </AccountContext>
  );
}

async function loadAccount(signal: AbortSignal): Promise<Account> {
  const [me, models] = await Promise.all([
    get<Omit<Account, "models">>("/v1/me", signal),
    getItems<Model>("/v1/models", Infinity, signal),
  ]);
  return { ...me, models: models.items };
}
