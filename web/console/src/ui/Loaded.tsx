/** How every query shows that it is loading, or why it has failed. */

import type { UseInfiniteQueryResult, UseQueryResult } from "@tanstack/react-query";
import { type ReactNode, useLayoutEffect, useRef } from "react";
import { explain } from "../lib/problems.ts";
import { mayPass } from "../lib/queries.ts";
import { Button } from "./Button.tsx";
import { markRows } from "./focus.ts";
import { Notice } from "./Notice.tsx";

interface Props<T> {
  query: Pick<UseQueryResult<T>, "data" | "error" | "failureReason">;
  children: (data: T) => ReactNode;
}

/** What has loaded stays on show through an outage, but not once the gateway refuses it. */
export function Loaded<T>({ query: { data, error, failureReason }, children }: Props<T>) {
  const failure = error ?? failureReason;
  return (
    <>
      {failure && <LoadFailure error={failure} />}
      {data === undefined ? !failure && <Loading /> : !error && children(data)}
    </>
  );
}

export function LoadFailure({ error }: { error: unknown }) {
  return <Notice problem>{mayPass(error) ? `${explain(error)} Trying again…` : explain(error)}</Notice>;
}

export function Loading() {
  return (
    <output className="loading" aria-label="Loading">
      <span className="spinner" />
    </output>
  );
}

/** It goes beside its list. When the last page has come it leaves, and hands the focus to the first new row. */
export function ShowMore({ list }: { list: UseInfiniteQueryResult<unknown> }) {
  const button = useRef<HTMLButtonElement>(null);
  const focusNewRow = useRef<() => void>(undefined);
  useLayoutEffect(() => {
    if (list.isFetchingNextPage) return;
    if (!list.hasNextPage && document.activeElement === document.body) focusNewRow.current?.();
    focusNewRow.current = undefined;
  }, [list.hasNextPage, list.isFetchingNextPage]);

  if (!list.hasNextPage) return null;
  const showMore = () => {
    focusNewRow.current = markRows(button.current?.parentElement ?? document.body);
    return list.fetchNextPage();
  };
  return (
    <Button ref={button} className="button quiet" onClick={showMore}>
      Show more
    </Button>
  );
}
