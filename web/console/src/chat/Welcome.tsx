import { useAccount } from "../lib/account.ts";
import { Logo } from "../ui/Logo.tsx";
import { agentNamed } from "./choices.ts";

export function Welcome({ agent }: { agent: string | undefined }) {
  const description = agentNamed(useAccount(), agent)?.description;
  return (
    <div className="welcome column">
      <Logo size={44} />
      <h2>What would you like to know?</h2>
      <p className="muted">
        {description || (
          <>
            Answers can draw on <a href="#/notes">your notes</a>, and say which they used.
          </>
        )}
      </p>
    </div>
  );
}
