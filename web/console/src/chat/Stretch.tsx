/**
 * A run of bubbles. React and the browser each skip a whole stretch at a time, so a token costs about the
 * same in a long chat as in a short one, and the browser's own search still finds every message.
 */

import { memo, useState } from "react";
import { AnswerView } from "./AnswerView.tsx";
import { type Bubble, lastAgentOf } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";
import { QuestionView } from "./QuestionView.tsx";

const LENGTH = 20;

interface Props {
  chat: OpenChat;
  bubbles: Bubble[];
  firstKey: number;
  busy: boolean;
  /** The agent that spoke last in the stretch above. */
  agentBefore: string | undefined;
  bubbleBefore: Bubble | undefined;
}

/** Cuts by key, so that a bubble stays in its stretch when older ones come in above it. */
export function stretchesOf(bubbles: Bubble[], firstKey: number) {
  const stretches = Map.groupBy(bubbles, (_, place) => Math.floor((firstKey + place) / LENGTH));
  return [...stretches].map(([key, bubbles]) => ({
    key,
    bubbles,
    firstKey: Math.max(firstKey, key * LENGTH),
    agentBefore: lastAgentOf(stretches.get(key - 1) ?? []),
    bubbleBefore: stretches.get(key - 1)?.at(-1),
  }));
}

export const Stretch = memo(function Stretch({ chat, bubbles, firstKey, ...props }: Props) {
  const [skipped, setSkipped] = useState(false);
  const watch = (element: HTMLDivElement) => {
    const notice = (event: Event) => setSkipped((event as ContentVisibilityAutoStateChangeEvent).skipped);
    element.addEventListener("contentvisibilityautostatechange", notice);
    return () => element.removeEventListener("contentvisibilityautostatechange", notice);
  };
  // Buttons out of view need not all be disabled and enabled again at each turn.
  const busy = props.busy && !skipped;
  return (
    <div className="stretch" ref={watch}>
      {bubbles.map((bubble, place) => {
        const key = firstKey + place;
        if (bubble.kind === "question") return <QuestionView key={key} {...{ chat, bubble, busy }} />;
        const agentBefore = lastAgentOf(bubbles.slice(0, place)) ?? props.agentBefore;
        const above = bubbles[place - 1] ?? props.bubbleBefore;
        const attachments = above?.kind === "question" ? above.attachments : undefined;
        return <AnswerView key={key} {...{ chat, bubble, busy, agentBefore, attachments }} />;
      })}
    </div>
  );
}, unchanged);

function unchanged(old: Props, now: Props): boolean {
  const same = (name: keyof Props) => old[name] === now[name];
  return (
    (["chat", "firstKey", "busy", "agentBefore", "bubbleBefore"] as const).every(same) &&
    old.bubbles.length === now.bubbles.length &&
    old.bubbles.every((bubble, place) => bubble === now.bubbles[place])
  );
}
