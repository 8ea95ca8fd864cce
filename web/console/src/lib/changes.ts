import { Value } from "./value.ts";

/** Counts the changes to something on the server, so that the views of it load again. */
class Changes extends Value<number> {
  constructor() {
    super(0);
  }

  announce(): void {
    this.put(this.current + 1);
  }
}

export const chatChanges = new Changes();
export const noteChanges = new Changes();
