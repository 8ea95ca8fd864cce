import { createContext, Fragment, use } from "react";
import { CITATION } from "./parse.ts";

type IsKnown = (name: string) => boolean;

/** Which sources the text around may cite, and how to show one. */
export const CitationContext = createContext({
  isKnown: (_name: string): boolean => false,
  open: (_name: string) => {},
});

/** A citation of something that no tool returned stays as it was written. */
export function Citation({ names, written }: { names: string; written: string }) {
  const { isKnown, open } = use(CitationContext);
  const parts = partsOf(names, isKnown);
  if (!parts.some(isKnown)) return written;
  return parts.map((part, place) => (
    <Fragment key={part}>
      {place > 0 && " "}
      {isKnown(part) ? (
        <button type="button" className="citation" onClick={() => open(part)}>
          {part}
        </button>
      ) : (
        `(${part})`
      )}
    </Fragment>
  ));
}

/** The known sources that a text cites, each once. */
export function citedIn(text: string, isKnown: IsKnown): string[] {
  const parts = [...text.matchAll(CITATION)].flatMap(([, names = ""]) => partsOf(names, isKnown));
  return [...new Set(parts.filter(isKnown))];
}

/** Splits a list such as `a.md, b.md; source: c.md`. A name may have a comma of its own, so a known one is kept whole. */
function partsOf(names: string, isKnown: IsKnown): string[] {
  const pieces = names.split(/([,;，；、]| and )/);
  const parts = new Set<string>();
  const between = (start: number, end: number) =>
    pieces
      .slice(start, end + 1)
      .join("")
      .trim()
      .replace(/^source: ?/i, "")
      .replace(/^[`"]|[`"]$/g, "");
  // The separators stand at the odd places.
  for (let start = 0; start < pieces.length; start += 2) {
    const end = [start, start + 2, start + 4].find((last) => isKnown(between(start, last))) ?? start;
    parts.add(between(start, end));
    start = end;
  }
  return [...parts].filter(Boolean);
}
