import { createContext, Fragment, use } from "react";
import { safeAddress } from "../lib/links.ts";
import { CITATION } from "./parse.ts";

type IsKnown = (name: string) => boolean;

/** A page that is cited, as `[source: manual.pdf, page 3]` has it after the name. */
const PAGE = /^(?:page|p\.) ?(\d{1,6})(?: of \d+)?$/i;

/** Which sources the text around may cite, and how to show one. */
export const CitationContext = createContext({
  isKnown: (_name: string): boolean => false,
  /** Where a source is published, if it is. */
  urlOf: (_name: string): string | undefined => undefined,
  open: (_name: string, _page?: number) => {},
});

/** A citation of something that no tool returned stays as it was written. */
export function Citation({ names, written }: { names: string; written: string }) {
  const { isKnown } = use(CitationContext);
  const parts = partsOf(names, isKnown);
  if (!parts.some(isKnown)) return written;
  const pageAfter = (place: number) =>
    isKnown(parts[place] ?? "") ? Number(PAGE.exec(parts[place + 1] ?? "")?.[1]) || undefined : undefined;
  return parts.map(
    (part, place) =>
      !pageAfter(place - 1) && (
        // biome-ignore lint/suspicious/noArrayIndexKey: one source may be cited for several pages
        <Fragment key={place}>
          {place > 0 && " "}
          {isKnown(part) ? <Cited name={part} page={pageAfter(place)} /> : `(${part})`}
        </Fragment>
      ),
  );
}

/** A link to a source that has a URL, or else a button that opens its passages. */
function Cited({ name, page }: { name: string; page: number | undefined }) {
  const { urlOf, open } = use(CitationContext);
  const label = page ? `${name}, page ${page}` : name;
  const address = pageAddress(urlOf(name), page);
  return address ? (
    <a className="citation" href={address} title={address} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  ) : (
    <button type="button" className="citation" onClick={() => open(name, page)}>
      {label}
    </button>
  );
}

/** A safe address for a source's URL. PDF viewers go to the page that its fragment names. */
export function pageAddress(url: string | null | undefined, page: number | null | undefined) {
  const address = safeAddress(url);
  return address && page && !address.includes("#") ? `${address}#page=${page}` : address;
}

/** The known sources that a text cites, each once. */
export function citedIn(text: string, isKnown: IsKnown): string[] {
  const parts = [...text.matchAll(CITATION)].flatMap(([, names = ""]) => partsOf(names, isKnown));
  return [...new Set(parts.filter(isKnown))];
}

/** Splits a list such as `a.md, b.md; source: c.md`. A name may have a comma of its own, so a known one is kept whole. */
function partsOf(names: string, isKnown: IsKnown): string[] {
  const pieces = names.split(/([,;，；、]| and )/);
  const parts: string[] = [];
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
    parts.push(between(start, end));
    start = end;
  }
  return parts.filter(Boolean);
}
