const BATCH_MS = 30;

/** An immutable state with subscribers, in the form that React's `useSyncExternalStore` takes. */
export class Store<State extends object> {
  protected state: State;
  #published: State;
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #listeners = new Set<() => void>();

  constructor(state: State) {
    this.state = this.#published = state;
  }

  readonly snapshot = (): State => this.#published;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  protected set(change: Partial<State>): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.state = this.#published = { ...this.state, ...change };
    for (const listener of this.#listeners) listener();
  }

  /** Like `set`, but changes that come close together cost one render. */
  protected setBatched(change: Partial<State>): void {
    this.state = { ...this.state, ...change };
    this.#timer ??= setTimeout(() => this.set({}), BATCH_MS);
  }
}
