import { Store } from "anabranch-client";
import { useSyncExternalStore } from "react";

/** One value that any component can watch. With `storageName` it outlives the page. */
export class Value<T> extends Store<{ value: T }> {
  readonly #storageName: string | undefined;

  constructor(initial: T, storageName?: string) {
    const stored = storageName && localStorage.getItem(storageName);
    super({ value: stored ? JSON.parse(stored) : initial });
    this.#storageName = storageName;
  }

  get current(): T {
    return this.state.value;
  }

  put(value: T): void {
    if (this.#storageName) localStorage.setItem(this.#storageName, JSON.stringify(value));
    this.set({ value });
  }
}

export function useValue<T>(value: Value<T>): T {
  return useSyncExternalStore(value.subscribe, value.snapshot).value;
}
