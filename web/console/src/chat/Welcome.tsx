import { useAccount } from "../lib/account.ts";
import { Logo } from "../ui/Logo.tsx";
import { agentNamed } from "./choices.ts";
import type { OpenChat } from "./OpenChat.ts";

export function Welcome({ chat, agent }: { chat: OpenChat; agent: string | undefined }) {
  const description = agentNamed(useAccount(), agent)?.description;
  if (chat.embeddedAgent) {
    return (
      <div className="welcome column">
        <p className="muted">
          Ask <strong>{chat.embeddedAgent}</strong> something. Its tools run for real.
        </p>
      </div>
    );
  }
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
