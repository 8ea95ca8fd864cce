import { Store } from "anabranch-client";
import { useSyncExternalStore } from "react";

/** One value that any component can watch. */
export class Value<T> extends Store<{ value: T }> {
  constructor(initial: T) {
    super({ value: initial });
  }

  get current(): T {
    return this.state.value;
  }

  put(value: T): void {
    this.set({ value });
  }
}

/** A value that outlives the page. In local storage, it also follows what other tabs put there. */
export class StoredValue<T> extends Value<T> {
  readonly #storage: Storage;
  readonly #name: string;

  constructor(storage: Storage, name: string, initial: T) {
    const read = (): T => JSON.parse(storage.getItem(name) ?? "null") ?? initial;
    super(read());
    this.#storage = storage;
    this.#name = name;
    addEventListener("storage", ({ storageArea, key }) => {
      // The key is null when the whole storage was cleared.
      if (storageArea === storage && (key === name || key === null)) this.set({ value: read() });
    });
    // A page that Back brings out of the browser's cache has missed those events.
    addEventListener("pageshow", ({ persisted }) => {
      if (persisted && storage === localStorage) this.set({ value: read() });
    });
  }

  override put(value: T): void {
    try {
      this.#storage.setItem(this.#name, JSON.stringify(value));
    } catch {
      // The storage is full. The value lasts as long as the page, and no older one comes back in its place.
      this.#storage.removeItem(this.#name);
    }
    super.put(value);
  }
}

export function useValue<T>(value: Value<T>): T {
  return useSyncExternalStore(value.subscribe, value.snapshot).value;
}
