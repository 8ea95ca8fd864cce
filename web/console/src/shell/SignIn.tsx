import { useMutation } from "@tanstack/react-query";
import { type SyntheticEvent, useState } from "react";
import { explain, KEY_REFUSED } from "../lib/problems.ts";
import { reload } from "../lib/queries.ts";
import { apiKey } from "../lib/session.ts";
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
  const shown = error ? explain(error) : problem;
  return (
    <main className="sign-in">
      <form onSubmit={submit}>
        <Logo size={44} />
        <h1>Sign in to Anabranch</h1>
        <p className="muted">
          Open your sign-in link, or paste your key. Whoever runs this server can make one with{" "}
          <code>anabranch keys create</code>.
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
        <button type="submit" className="button primary">
          Sign in
        </button>
      </form>
    </main>
  );
}

async function signIn(key: string): Promise<void> {
  if (!(await isAccepted(key))) throw new Error(KEY_REFUSED);
  apiKey.put(key);
  await reload("account");
}
