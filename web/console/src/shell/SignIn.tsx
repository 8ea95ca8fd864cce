import { useMutation, useQuery } from "@tanstack/react-query";
import { type SyntheticEvent, useState } from "react";
import { explain, KEY_REFUSED } from "../lib/problems.ts";
import { reload } from "../lib/queries.ts";
import { apiKey } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";
import { identityService } from "../signIn/service.ts";
import { signInFailure } from "../signIn/tokens.ts";
import { Button } from "../ui/Button.tsx";
import { Logo } from "../ui/Logo.tsx";
import { Notice } from "../ui/Notice.tsx";
import { isAccepted } from "./signInLink.ts";

/** `problem` is why a key is needed, or why the stored one no longer serves. */
export function SignIn({ problem }: { problem?: string }) {
  const [key, setKey] = useState("");
  const { mutate, error } = useMutation({ mutationFn: signIn });
  const submit = (event: SyntheticEvent) => {
    event.preventDefault();
    mutate(key.trim());
  };
  const service = useQuery(identityService).data;
  const returnedWith = useValue(signInFailure);
  const failure = error ?? returnedWith;
  const shown = failure ? explain(failure) : problem;
  return (
    <main className="sign-in">
      <form onSubmit={submit}>
        <Logo size={44} />
        <h1>Sign in to Anabranch</h1>
        {service && (
          <Button className="button primary" onClick={signInThroughService}>
            Use single sign-on
          </Button>
        )}
        <p className="muted">
          {service ? "Or paste a key." : "Open your sign-in link, or paste your key."} An admin can make one,
          and so can <code>anabranch keys create</code>.
        </p>
        <input
          className="field"
          type="password"
          aria-label="API key"
          placeholder="API key"
          autoComplete="off"
          required
          value={key}
          onChange={(event) => setKey(event.target.value)}
        />
        {shown && <Notice problem>{shown}</Notice>}
        <button type="submit" className={service ? "button" : "button primary"}>
          Sign in
        </button>
      </form>
    </main>
  );
}

function signInThroughService(): void {
  // Not waited for: Back would restore this page with a button that is still waiting.
  import("../signIn/oidc.ts")
    .then(({ startSignIn }) => startSignIn())
    .catch((cause) => signInFailure.put(cause));
}

async function signIn(key: string): Promise<void> {
  if (!(await isAccepted(key))) throw new Error(KEY_REFUSED);
  apiKey.put(key);
  await reload("account");
}
