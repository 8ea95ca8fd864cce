import { useQuery } from "@tanstack/react-query";
import type { Agent, Reply } from "anabranch-client";
import { type Account, AccountContext, type Model } from "../lib/account.ts";
import { get, getAll } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { statusOf } from "../lib/queries.ts";
import { useRoute } from "../lib/route.ts";
import { apiKey, hasEnded } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";
import { SharedChat } from "../shares/SharedChat.tsx";
import { isMark } from "../signIn/tokens.ts";
import { LoadFailure, Loading } from "../ui/Loaded.tsx";
import { Prompts } from "../ui/Prompts.tsx";
import { Toasts } from "../ui/Toasts.tsx";
import { Shell } from "./Shell.tsx";
import { SignIn } from "./SignIn.tsx";
import "./page.css";
import "./shell.css";

const SESSION_ENDED = "Your session has ended. Sign in again.";

export function App() {
  const key = useValue(apiKey);
  const { view, id } = useRoute();
  if (useValue(hasEnded)) return <Loading />;
  const own = key ? <SignedIn /> : <SignIn />;
  return (
    <>
      {view === "shared" && id ? <SharedChat token={id} /> : own}
      <Prompts />
      <Toasts />
    </>
  );
}

function SignedIn() {
  const { data, error, failureReason } = useQuery({
    queryKey: ["account"],
    queryFn: ({ signal }) => loadAccount(signal),
  });
  if (error)
    return (
      <SignIn problem={isMark(apiKey.current) && statusOf(error) === 401 ? SESSION_ENDED : explain(error)} />
    );
  if (!data) return <main className="sign-in">{failureReason && <LoadFailure error={failureReason} />}</main>;
  return (
    <AccountContext value={data}>
      <Shell />
    </AccountContext>
  );
}

async function loadAccount(signal: AbortSignal): Promise<Account> {
  const [{ user_id, org, admin, operator }, models, agents] = await Promise.all([
    get<Reply<"Me">>("/v1/me", signal),
    getAll<Model>("/v1/models", signal),
    getAll<Agent>("/v1/agents", signal),
  ]);
  return { user_id, org, admin, operator, models, agents };
}
