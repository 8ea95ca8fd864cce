import type { KeyboardEvent } from "react";
import { controlsIn } from "./focus.ts";

/** Whether an input method has this key. Safari ends the composition first, and tells only by the key code. */
export function isComposing(event: KeyboardEvent): boolean {
  return event.nativeEvent.isComposing || event.keyCode === 229;
}

const STEPS: Record<string, number> = { ArrowUp: -1, ArrowDown: 1 };

/**
 * The keys of a long list: the arrows move between its rows, and Tab goes through one row and then leaves the list.
 * The list's element takes this as its `onKeyDown`, and needs a `tabIndex`.
 */
export function moveByRows(event: KeyboardEvent<HTMLElement>, rowSelector: string): void {
  const [list, target] = [event.currentTarget, event.target as HTMLElement];
  const row = target.closest(rowSelector);
  // React also passes up the keys of a dialog that a row has opened.
  if (!row || !list.contains(row)) return;
  const rows = [...list.querySelectorAll(rowSelector)];

  const step = STEPS[event.key];
  if (step && target.matches("a, button, summary")) {
    event.preventDefault();
    const next = rows[rows.indexOf(row) + step];
    if (next) controlsIn(next)[0]?.focus();
  } else if (event.key === "Tab" && target === controlsIn(row).at(event.shiftKey ? 0 : -1)) {
    // The browser's own Tab then goes on from that end of the list.
    const lastRow = rows.findLast((each) => controlsIn(each).length) ?? row;
    (event.shiftKey ? list : controlsIn(lastRow).at(-1))?.focus({ preventScroll: true });
  }
}
