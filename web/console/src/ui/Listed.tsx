import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Loaded, ShowMore } from "./Loaded.tsx";

interface Props<Item> {
  label: string;
  list: UseInfiniteQueryResult<Item[]>;
  /** What is said of an empty list. */
  nothing: string;
  children: (item: Item) => ReactNode;
}

/** A list that grows a page at a time, as a card of rows. */
export function Listed<Item>({ label, list, nothing, children }: Props<Item>) {
  return (
    <>
      <Loaded query={list}>
        {(items) =>
          items.length ? (
            <ul className="card rows wrapping-rows" aria-label={label}>
              {items.map((item) => children(item))}
            </ul>
          ) : (
            <p className="card nothing">{nothing}</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

/** A row's heading, and below it those of its facts that it has. */
export function RowText({ facts, children }: { facts: (string | false | null)[]; children: ReactNode }) {
  return (
    <div className="row-text">
      {children}
      <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
    </div>
  );
}
