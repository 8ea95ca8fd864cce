import type { KeyboardEvent } from "react";

/** Whether an input method has this key. Safari ends the composition first, and tells only by the key code. */
export function isComposing(event: KeyboardEvent): boolean {
  return event.nativeEvent.isComposing || event.keyCode === 229;
}
