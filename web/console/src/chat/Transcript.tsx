import { type KeyboardEvent, useEffect, useRef } from "react";
import { Button, IconButton } from "../ui/Button.tsx";
import { controlsIn } from "../ui/focus.ts";
import { moveByRows } from "../ui/keys.ts";
import { Loading } from "../ui/Loaded.tsx";
import type { OpenChat, OpenChatState } from "./OpenChat.ts";
import { ChatSources } from "./Sources.tsx";
import { Stretch, stretchesOf } from "./Stretch.tsx";
import { useScroll } from "./useScroll.ts";

const ROWS = ".stretch > *, .older";

export function Transcript({ chat, state }: { chat: OpenChat; state: OpenChatState }) {
  const { bubbles, firstKey, hasOlder } = state;
  const { scroller, atEnd, toEnd } = useScroll(firstKey);
  const busy = state.live !== null;
  const last = bubbles.at(-1);
  // A screen reader holds back what a busy log adds, and an approval must be heard.
  const isWriting = busy && !(last?.kind === "answer" && last.answer.waiting);
  useEffect(() => {
    if (busy) toEnd();
  }, [busy, toEnd]);

  return (
    <div className="transcript-frame">
      <section
        className="transcript"
        aria-label="Conversation"
        ref={scroller}
        tabIndex={0}
        onKeyDown={onKeyDown}
      >
        <div className="column" role="log" aria-label="Messages" aria-busy={isWriting}>
          {!state.loaded && !state.loadFailure && <Loading />}
          {hasOlder && <OlderMessages key={firstKey} chat={chat} />}
          <ChatSources bubbles={bubbles} hasOlder={hasOlder}>
            {stretchesOf(bubbles, firstKey).map(({ key, ...stretch }) => (
              <Stretch key={key} {...stretch} {...{ chat, busy }} />
            ))}
          </ChatSources>
        </div>
      </section>
      <p className="key-hint">↑ ↓ move between messages</p>
      {!atEnd && <IconButton className="to-end" icon="down" label="Go to the end" onClick={toEnd} />}
    </div>
  );
}

/** Tab enters the conversation at its newest message, so the composer is never far. */
function onKeyDown(event: KeyboardEvent<HTMLElement>) {
  if (event.target !== event.currentTarget) return moveByRows(event, ROWS);
  if (event.key !== "Tab" || event.shiftKey) return;
  const newest = [...event.currentTarget.querySelectorAll(ROWS)].findLast((row) => controlsIn(row).length);
  if (!newest) return;
  event.preventDefault();
  controlsIn(newest)[0]?.focus();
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
    <div className="older">
      <Button ref={button} className="button quiet" onClick={() => chat.conversation.loadOlder()}>
        Earlier messages
      </Button>
    </div>
  );
}
