import { ChatError } from "anabranch-client";
import { useCallback, useEffect, useState } from "react";
import { get, getItems } from "./api.ts";

export interface Loaded<T> {
  data?: T;
  error?: ChatError;
}

/**
 * Runs `load` when it or `version` changes. The old data stays on show until the new has come. A new version
 * waits for the load under way, or else one that is slower than the changes would never end.
 */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, version = 0): Loaded<T> {
  const [loaded, setLoaded] = useState<{ result: Loaded<T>; load?: unknown; version?: number }>({
    result: {},
  });
  const [started, setStarted] = useState(version);
  const idle = loaded.load === load && loaded.version === started;
  if (idle && started !== version) setStarted(version);
  useEffect(() => {
    const controller = new AbortController();
    const show = (result: Loaded<T>) =>
      controller.signal.aborted || setLoaded({ result, load, version: started });
    load(controller.signal).then(
      (data) => show({ data }),
      (cause) => show({ error: ChatError.from(cause) }),
    );
    return () => controller.abort();
  }, [load, started]);
  return loaded.result;
}

export function useGet<T>(path: string, version = 0): Loaded<T> {
  return useLoad(
    useCallback((signal) => get<T>(path, signal), [path]),
    version,
  );
}

/** A list that grows a page at a time through `more`, and keeps its length when it loads again. */
export function useList<Item>(path: string, version = 0) {
  const [wanted, setWanted] = useState({ path, count: 1 });
  const count = wanted.path === path ? wanted.count : 1;
  const { data, error } = useLoad(
    useCallback((signal) => getItems<Item>(path, count, signal), [path, count]),
    version,
  );
  const more = data?.next_cursor ? () => setWanted({ path, count: data.items.length * 2 }) : undefined;
  return { items: data?.items, error, more };
}

/** `value`, once it has stayed the same for a moment. */
export function useSettled<T>(value: T): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}
