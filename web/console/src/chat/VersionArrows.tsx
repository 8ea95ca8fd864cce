import { IconButton } from "../ui/IconButton.tsx";
import { attempt } from "../ui/Toasts.tsx";
import type { Bubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

export function VersionArrows({ chat, bubble, busy }: { chat: OpenChat; bubble: Bubble; busy: boolean }) {
  const { id, version } = bubble;
  if (!id || !version || version.count < 2) return null;

  // Not `disabled`, which would drop the keyboard's focus at the first and the last version.
  const arrow = (step: 1 | -1, atLimit: boolean) => ({
    "aria-disabled": busy || atLimit,
    onClick: () => busy || atLimit || attempt(() => chat.switchVersion(id, step)),
  });
  return (
    <div className="versions">
      <IconButton icon="left" label="Previous version" {...arrow(-1, version.index === 1)} />
      <span>
        {version.index}/{version.count}
      </span>
      <IconButton icon="right" label="Next version" {...arrow(1, version.index === version.count)} />
    </div>
  );
}
