/** How every query shows that it is loading, or why it has failed. */

import type { UseInfiniteQueryResult, UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { explain } from "../lib/problems.ts";
import { mayPass } from "../lib/queries.ts";
import { Button } from "./Button.tsx";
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

export function ShowMore({ list }: { list: UseInfiniteQueryResult<unknown> }) {
  if (!list.hasNextPage) return null;
  return (
    <Button className="button quiet" onClick={() => list.fetchNextPage()}>
      Show more
    </Button>
  );
}
