import { createContext, use } from "react";

/** The sources that the text around may cite, and how to show one. */
export const CitationContext = createContext({ names: new Set<string>(), open: (_name: string) => {} });

/** A citation of something that no tool returned stays as it was written. */
export function Citation({ name, written }: { name: string; written: string }) {
  const { names, open } = use(CitationContext);
  if (!names.has(name)) return written;
  return (
    <button type="button" className="citation" onClick={() => open(name)}>
      {name}
    </button>
  );
}
