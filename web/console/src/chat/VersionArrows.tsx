import { IconButton } from "../ui/Button.tsx";
import type { Bubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

export function VersionArrows({ chat, bubble, busy }: { chat: OpenChat; bubble: Bubble; busy: boolean }) {
  const { id, version } = bubble;
  if (!id || !version || version.count < 2) return null;

  const arrow = (step: 1 | -1, atLimit: boolean) => ({
    disabled: busy || atLimit,
    repeats: true,
    onClick: () => chat.switchVersion(id, step),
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
