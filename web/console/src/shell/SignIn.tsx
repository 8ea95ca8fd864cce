import { type SyntheticEvent, useState } from "react";
import { apiKey } from "../lib/key.ts";
import { Logo } from "../ui/Logo.tsx";
import { Notice } from "../ui/Notice.tsx";

export function SignIn({ problem, onRetry }: { problem?: string; onRetry?: () => void }) {
  const [key, setKey] = useState(apiKey.current ?? "");
  const submit = (event: SyntheticEvent) => {
    event.preventDefault();
    apiKey.put(key.trim());
    onRetry?.();
  };
  return (
    <main className="sign-in">
      <form onSubmit={submit}>
        <Logo size={44} />
        <h1>Sign in to Anabranch</h1>
        <p className="muted">
          Open the link that <code>anabranch dev</code> printed, or paste a key from{" "}
          <code>anabranch keys create</code>.
        </p>
        <input
          className="field"
          type="password"
          aria-label="API key"
          placeholder="API key"
          autoComplete="off"
          pattern="\s*[!-~]+\s*"
          title="A key has no spaces and only ASCII characters."
          required
          value={key}
          onChange={(event) => setKey(event.target.value)}
        />
        {problem && <Notice problem>{problem}</Notice>}
        <button type="submit" className="button primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
