import type { Reply } from "anabranch-client";
import { number } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { moveByRows } from "../ui/keys.ts";
import { ShowMore } from "../ui/Loaded.tsx";

export function TagList({
  chosen,
  onChoose,
}: {
  chosen: string | undefined;
  onChoose: (tag?: string) => void;
}) {
  const list = useList<Reply<"TagCount">>("notes", "/v1/note-tags?limit=30");
  const tags = list.data ?? [];
  // The chosen tag stays when its last note has gone, or the filter could not be taken off.
  const shown =
    !chosen || tags.some(({ tag }) => tag === chosen) ? tags : [...tags, { tag: chosen, count: 0 }];
  if (!shown.length) return null;
  return (
    <div className="toolbar">
      <ul className="tag-list" aria-label="Tags" tabIndex={-1} onKeyDown={(event) => moveByRows(event, "li")}>
        {shown.map(({ tag, count }) => (
          <li key={tag}>
            <Button
              className="chip"
              aria-pressed={tag === chosen}
              onClick={() => onChoose(tag === chosen ? undefined : tag)}
            >
              <span className="clipped">{tag}</span> <span className="muted">{number(count)}</span>
            </Button>
          </li>
        ))}
      </ul>
      <p className="key-hint">↑ ↓ move between tags</p>
      <ShowMore list={list} />
    </div>
  );
}
