import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { withQuery } from "../lib/api.ts";
import { resource } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { Verbatim } from "./NoteText.tsx";

type Found = Reply<"Found_Hit_">;

interface Props {
  query: string;
  tag: string | undefined;
  onOpen: (path: string) => void;
}

export function SearchResults({ query, tag, onOpen }: Props) {
  const found = useQuery({
    ...resource<Found>("notes", withQuery("/v1/search", { q: query, tag, limit: 10 })),
    placeholderData: keepPreviousData,
  });
  return <Loaded query={found}>{(data) => <Hits found={data} onOpen={onOpen} />}</Loaded>;
}

function Hits({ found: { items, weak }, onOpen }: { found: Found; onOpen: Props["onOpen"] }) {
  if (!items.length) return <p className="card nothing">No passage matches.</p>;
  return (
    <>
      {weak && <Notice>Nothing matches well. These passages come closest.</Notice>}
      <ol className="card hits" aria-label="Search results">
        {items.map((hit) => (
          <li key={hit.id}>
            <Button className="clipped" onClick={() => onOpen(hit.path)}>
              {hit.path}
            </Button>
            <blockquote>
              <Verbatim text={hit.text} />
            </blockquote>
            {hit.also_in.length > 0 && (
              <p className="also-in muted">
                Also in
                {hit.also_in.map((path) => (
                  <Button key={path} className="clipped" onClick={() => onOpen(path)}>
                    {path}
                  </Button>
                ))}
              </p>
            )}
          </li>
        ))}
      </ol>
    </>
  );
}
