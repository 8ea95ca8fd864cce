import { type Page, withQuery } from "../lib/api.ts";
import { noteChanges } from "../lib/changes.ts";
import { useGet } from "../lib/load.ts";
import { useValue } from "../lib/value.ts";
import { Notice } from "../ui/Notice.tsx";
import { Excerpt } from "./NoteText.tsx";

interface Hit {
  id: string;
  path: string;
  text: string;
  score: number;
}

interface Props {
  query: string;
  tag: string | undefined;
  onOpen: (path: string) => void;
}

export function SearchResults({ query, tag, onOpen }: Props) {
  const path = withQuery("/v1/search", { q: query, tag, limit: 10 });
  const { data, error } = useGet<Page<Hit> & { weak: boolean }>(path, useValue(noteChanges));
  if (error) return <Notice problem>{error.message}</Notice>;
  if (!data) return null;
  if (!data.items.length) return <p className="card nothing">No passage matches.</p>;
  return (
    <>
      {data.weak && <Notice>Nothing matches well. These passages come closest.</Notice>}
      <ol className="card hits" aria-label="Search results">
        {data.items.map((hit) => (
          <li key={hit.id}>
            <header>
              <button type="button" className="clipped" onClick={() => onOpen(hit.path)}>
                {hit.path}
              </button>
              <span className="muted">score {hit.score.toFixed(2)}</span>
            </header>
            <blockquote>
              <Excerpt path={hit.path} text={hit.text} />
            </blockquote>
          </li>
        ))}
      </ol>
    </>
  );
}
