import { useEffect, useRef } from "react";
import { IconButton } from "../ui/IconButton.tsx";
import { attempt } from "../ui/Toasts.tsx";
import type { OpenChat, OpenChatState } from "./OpenChat.ts";
import { Stretch, stretchesOf } from "./Stretch.tsx";
import { useScroll } from "./useScroll.ts";

export function Transcript({ chat, state }: { chat: OpenChat; state: OpenChatState }) {
  const { bubbles, firstKey, olderCursor, compactions } = state;
  const { scroller, atEnd, toEnd } = useScroll(firstKey);
  const busy = state.live !== null;
  useEffect(() => {
    if (busy) toEnd();
  }, [busy, toEnd]);

  return (
    <div className="transcript-frame">
      <div className="transcript" ref={scroller}>
        <div className="column" role="log" aria-label="Messages" aria-busy={busy}>
          {olderCursor && <OlderMessages key={olderCursor} chat={chat} />}
          {stretchesOf(bubbles, firstKey).map(({ key, ...stretch }) => (
            <Stretch key={key} {...stretch} {...{ chat, busy, compactions }} />
          ))}
        </div>
      </div>
      {!atEnd && <IconButton className="to-end" icon="down" label="Go to the end" onClick={toEnd} />}
    </div>
  );
}

/** Loads the page before, when it is pressed or comes into view. */
function OlderMessages({ chat }: { chat: OpenChat }) {
  const button = useRef<HTMLButtonElement>(null);
  useEffect(() => {
    const element = button.current as HTMLButtonElement;
    const observer = new IntersectionObserver(([entry]) => entry?.isIntersecting && element.click(), {
      root: element.closest(".transcript"),
      rootMargin: "600px",
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return (
    <button
      ref={button}
      type="button"
      className="button quiet older"
      onClick={() => attempt(() => chat.loadOlder())}
    >
      Earlier messages
    </button>
  );
}
