/** What an answer cites: the citations in its text, the list below it, and the passages that both open. */

import { answerSources, answerText, type Source } from "anabranch-client";
import { createContext, type ReactNode, use, useMemo, useState } from "react";
import { safeAddress } from "../lib/links.ts";
import { CitationContext, citedIn } from "../markdown/Citation.tsx";
import { NoteText, Verbatim } from "../notes/NoteText.tsx";
import { Button } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Icon } from "../ui/Icon.tsx";
import type { AnswerBubble, Bubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

const FILE_NAME = /^[^:]+\.[a-z]\w*$/i;

const nameOf = (source: Source) => source.path ?? source.url ?? source.title;

/** Whether an answer may cite this name for what another turn of its chat found. */
const ChatSourcesContext = createContext((_name: string): boolean => false);

export function ChatSources(props: { bubbles: Bubble[]; hasOlder: boolean; children: ReactNode }) {
  const { bubbles, hasOlder, children } = props;
  // The stored bubbles stay the same while an answer streams, so they are not gone through at each token.
  const lastStored = bubbles.findLast((bubble) => bubble.id);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the two ends stand for the whole list
  const names = useMemo(
    () => JSON.stringify([...new Set(bubbles.flatMap(sourcesOf).map(nameOf))]),
    [bubbles[0]?.id, lastStored],
  );
  const isKnown = useMemo(() => {
    const known = new Set(JSON.parse(names));
    // A note may have been read on a page of the chat that is not loaded yet.
    return (name: string) => known.has(name) || (hasOlder && FILE_NAME.test(name));
  }, [names, hasOlder]);
  return <ChatSourcesContext value={isKnown}>{children}</ChatSourcesContext>;
}

export function Sources({
  chat,
  bubble,
  children,
}: {
  chat: OpenChat;
  bubble: AnswerBubble;
  children: ReactNode;
}) {
  const { answer } = bubble;
  const [openName, setOpenName] = useState<string>();
  const knownToChat = use(ChatSourcesContext);
  // The list is new at every token. As text it compares equal, so citations do not render again.
  const names = JSON.stringify(answerSources(answer).map(nameOf));
  const citations = useMemo(() => {
    const own = new Set(JSON.parse(names));
    return { isKnown: (name: string) => own.has(name) || knownToChat(name), open: setOpenName };
  }, [names, knownToChat]);
  const cited = answer.status === "live" ? [] : citedIn(answerText(answer), citations.isKnown);
  return (
    <CitationContext value={citations}>
      {children}
      {cited.length > 0 && (
        <ul className="sources" aria-label="Sources">
          {cited.map((name) => (
            <li key={name}>
              <Button className="chip" title={name} onClick={() => setOpenName(name)}>
                <Icon name={safeAddress(name) ? "globe" : "note"} />
                <span className="clipped">{name.replace(/^https?:\/\//, "")}</span>
              </Button>
            </li>
          ))}
        </ul>
      )}
      {openName && (
        <Passages
          name={openName}
          sources={passagesOf(openName, bubble, chat)}
          onClose={() => setOpenName(undefined)}
        />
      )}
    </CitationContext>
  );
}

function sourcesOf(bubble: Bubble): Source[] {
  return bubble.kind === "answer" ? answerSources(bubble.answer) : [];
}

/** The passages of a note or page, from this answer or else from the nearest one above it that has any. */
function passagesOf(name: string, bubble: Bubble, chat: OpenChat): Source[] {
  const { bubbles } = chat.snapshot();
  const found = [...bubbles.slice(0, bubbles.indexOf(bubble)), bubble].map((each) =>
    sourcesOf(each).filter((source) => nameOf(source) === name),
  );
  return found.findLast((sources) => sources.length) ?? [];
}

function Passages({ name, sources, onClose }: { name: string; sources: Source[]; onClose: () => void }) {
  const address = safeAddress(name);
  const { title, path, revision } = sources[0] ?? { path: address ? null : name };
  const [whole, setWhole] = useState(!sources.length);
  const link = address ?? safeAddress(sources[0]?.url);
  const detail = address ?? (revision ? `Revision ${revision}, as the model read it` : undefined);
  return (
    <Dialog title={path ?? (title || name)} detail={detail} onClose={onClose}>
      {[...new Set(sources.map((source) => source.snippet))].map((snippet) => (
        <blockquote key={snippet} className="passage">
          <Verbatim text={snippet} />
        </blockquote>
      ))}
      {link && (
        <a className="button" href={link} target="_blank" rel="noopener noreferrer">
          Open the page
        </a>
      )}
      {path && (
        <Button aria-expanded={whole} onClick={() => setWhole(!whole)}>
          {whole ? "Hide the note" : "Show the note as it is now"}
        </Button>
      )}
      {path && whole && <NoteText path={path} />}
    </Dialog>
  );
}
