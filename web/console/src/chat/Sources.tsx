import type { Source } from "anabranch-client";
import { createContext, type ReactNode, use, useMemo, useState } from "react";
import { safeAddress } from "../lib/links.ts";
import { CitationContext } from "../markdown/Citation.tsx";
import { Excerpt, NoteText } from "../notes/NoteText.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Icon } from "../ui/Icon.tsx";

/** The passages that came from each note or page, by its path or address. */
type Documents = Map<string, Source[]>;

const DocumentsContext = createContext<Documents>(new Map());

/** Lets the citations and the list inside it open the passages of an answer. */
export function SourcesProvider({ sources, children }: { sources: Source[]; children: ReactNode }) {
  const [openName, setOpenName] = useState<string>();
  const documents = Map.groupBy(sources, (source) => source.path ?? source.url ?? source.title);
  // The list is new at every token. As text it compares equal, so citations do not render again.
  const names = JSON.stringify([...documents.keys()]);
  const citations = useMemo(
    () => ({ names: new Set<string>(JSON.parse(names)), open: setOpenName }),
    [names],
  );
  const passages = documents.get(openName ?? "");
  return (
    <CitationContext value={citations}>
      <DocumentsContext value={documents}>{children}</DocumentsContext>
      {passages && <Passages sources={passages} onClose={() => setOpenName(undefined)} />}
    </CitationContext>
  );
}

export function SourceList() {
  const documents = use(DocumentsContext);
  const { open } = use(CitationContext);
  if (!documents.size) return null;
  return (
    <ul className="sources" aria-label="Sources">
      {[...documents].map(([name, [source]]) => (
        <li key={name}>
          <button type="button" title={name} onClick={() => open(name)}>
            <Icon name={source?.url ? "globe" : "note"} />
            <span className="clipped">{source?.path ?? (source?.title || name)}</span>
          </button>
        </li>
      ))}
    </ul>
  );
}

function Passages({ sources, onClose }: { sources: Source[]; onClose: () => void }) {
  const { title, path, url, revision } = sources[0] as Source;
  const [whole, setWhole] = useState(false);
  const address = safeAddress(url);
  const detail = url ?? (revision ? `Revision ${revision}, as the model read it` : undefined);
  return (
    <Dialog title={path ?? title} detail={detail} onClose={onClose}>
      {[...new Set(sources.map((source) => source.snippet))].map((snippet) => (
        <blockquote key={snippet} className="passage">
          <Excerpt path={path ?? ""} text={snippet} />
        </blockquote>
      ))}
      {address && (
        <a className="button" href={address} target="_blank" rel="noopener noreferrer">
          Open the page
        </a>
      )}
      {path && (
        <button type="button" className="button" aria-expanded={whole} onClick={() => setWhole(!whole)}>
          {whole ? "Hide the note" : "Show the note as it is now"}
        </button>
      )}
      {path && whole && <NoteText path={path} />}
    </Dialog>
  );
}
