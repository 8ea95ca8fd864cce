/** What an answer cites: the citations in its text, the list below it, and the passages that both open. */

import { answerSources, answerText, type Source } from "anabranch-client";
import { createContext, type ReactNode, use, useMemo, useState } from "react";
import { safeAddress } from "../lib/links.ts";
import { CitationContext, citedIn, pageAddress } from "../markdown/Citation.tsx";
import { NoteText, Verbatim } from "../notes/NoteText.tsx";
import { Button } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Icon } from "../ui/Icon.tsx";
import type { AnswerBubble, Bubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

const FILE_NAME = /^[^:]+\.[a-z]\w*$/i;

const nameOf = (source: Source) => source.path ?? source.url ?? source.title;

/** Each source's name with its URL, as text, which compares equal while the sources stay the same. */
const urlsAsText = (sources: Source[]) =>
  JSON.stringify([...new Map(sources.map((source) => [nameOf(source), source.url]))]);

/** What the chat's other turns have found, which an answer may cite too. */
const ChatSourcesContext = createContext({ urls: new Map<string, string | null>(), hasOlder: false });

export function ChatSources(props: { bubbles: Bubble[]; hasOlder: boolean; children: ReactNode }) {
  const { bubbles, hasOlder, children } = props;
  // The stored bubbles stay the same while an answer streams, so they are not gone through at each token.
  const lastStored = bubbles.findLast((bubble) => bubble.id);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the two ends stand for the whole list
  const found = useMemo(() => urlsAsText(bubbles.flatMap(sourcesOf)), [bubbles[0]?.id, lastStored]);
  const value = useMemo(
    () => ({ urls: new Map<string, string | null>(JSON.parse(found)), hasOlder }),
    [found, hasOlder],
  );
  return <ChatSourcesContext value={value}>{children}</ChatSourcesContext>;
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
  const [opened, setOpened] = useState<{ name: string; page?: number | undefined }>();
  const ofChat = use(ChatSourcesContext);
  // The list is new at every token, and citations must not render again for that.
  const own = urlsAsText(answerSources(answer));
  const citations = useMemo(() => {
    const urls = new Map<string, string | null>([...ofChat.urls, ...JSON.parse(own)]);
    return {
      // A note may have been read on a page of the chat that is not loaded yet.
      isKnown: (name: string) => urls.has(name) || (ofChat.hasOlder && FILE_NAME.test(name)),
      urlOf: (name: string) => urls.get(name) ?? undefined,
      open: (name: string, page?: number) => setOpened({ name, page }),
    };
  }, [own, ofChat]);
  const cited = answer.status === "live" ? [] : citedIn(answerText(answer), citations.isKnown);
  return (
    <CitationContext value={citations}>
      {children}
      {cited.length > 0 && (
        <ul className="sources" aria-label="Sources">
          {cited.map((name) => (
            <li key={name}>
              <Button className="chip" title={name} onClick={() => setOpened({ name })}>
                <Icon name={safeAddress(name) ? "globe" : "note"} />
                <span className="clipped">{name.replace(/^https?:\/\//, "")}</span>
              </Button>
            </li>
          ))}
        </ul>
      )}
      {opened && (
        <Passages
          name={opened.name}
          sources={onPage(passagesOf(opened.name, bubble, chat), opened.page)}
          onClose={() => setOpened(undefined)}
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

/** The passages that begin on this page, or all of them if none does. */
function onPage(sources: Source[], page: number | undefined): Source[] {
  const found = sources.filter((source) => source.page === page);
  return found.length ? found : sources;
}

function Passages({ name, sources, onClose }: { name: string; sources: Source[]; onClose: () => void }) {
  const address = safeAddress(name);
  const { title, path, revision } = sources[0] ?? { path: address ? null : name };
  const [whole, setWhole] = useState(!sources.length);
  const link = address ?? pageAddress(sources[0]?.url, sources[0]?.page);
  const detail = address ?? (revision ? `Revision ${revision}, as the model read it` : undefined);
  return (
    <Dialog title={path ?? (title || name)} detail={detail} onClose={onClose}>
      {[...new Map(sources.map(({ snippet, page }) => [snippet, page]))].map(([snippet, page]) => (
        <blockquote key={snippet} className="passage">
          {page && <p className="muted">Page {page}</p>}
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
