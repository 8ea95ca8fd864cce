/** Where the keyboard's focus goes when the element that had it is taken off the page. */

const CONTROLS = "a[href], button, summary, textarea, select, input:enabled, [tabindex='0']";

// A phone's keyboard has no Shift+Enter, and covers the page when it opens unasked.
export const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

/** The controls inside an element that the Tab key reaches. */
export function controlsIn(element: Element): HTMLElement[] {
  return [...element.querySelectorAll<HTMLElement>(CONTROLS)].filter(
    (control) => control.getClientRects().length,
  );
}

/** Focuses the composer, or the page itself where there is none. */
export function focusPage(): void {
  const composer = hasKeyboard() ? document.querySelector<HTMLElement>(".composer textarea") : null;
  (composer ?? document.querySelector("main"))?.focus();
}

/** Notes the rows inside an element, and gives a function that focuses the first one that was added since. */
export function markRows(element: Element): () => void {
  const rowsNow = () => [...element.querySelectorAll<HTMLElement>("li, tbody tr")];
  const before = new Set(rowsNow());
  return () => {
    const rows = rowsNow();
    const row = rows.find((each) => !before.has(each)) ?? rows.at(-1);
    if (!row) return;
    // Only a control that opens the row takes the focus, so that one more Enter deletes nothing.
    row.tabIndex = -1;
    (controlsIn(row).find((control) => control.matches("a, .clipped, .chip")) ?? row).focus();
  };
}

/**
 * Watches the whole page, so that no dialog or deletion has to see to the focus itself. It goes back to what
 * opened a dialog, or on to the neighbouring row of a list, or else to the composer.
 */
export function keepFocus(): void {
  let focused: HTMLElement | undefined;
  // For the page and for each open dialog: the element last focused there, and the rows around it.
  const heirs = new WeakMap<Element, (Element | null | undefined)[]>();

  addEventListener("focusin", ({ target }) => {
    if (!(target instanceof HTMLElement)) return;
    focused = target;
    // A style with `:has(:focus-visible)` would search a long chat anew at each token.
    document.body.toggleAttribute("data-keyboard", target.matches(":focus-visible"));
    const row = target.closest("li");
    const around = [target, row, row?.nextElementSibling, row?.previousElementSibling];
    heirs.set(target.closest("dialog") ?? document.body, around);
  });
  // A click on the bare page also leaves nothing focused, and that is the user's own doing.
  addEventListener("focusout", ({ target }) =>
    queueMicrotask(() => {
      if (target === focused && focused?.checkVisibility() && document.activeElement !== focused)
        focused = undefined;
    }),
  );

  new MutationObserver(() => {
    if (!focused || focused.isConnected || document.activeElement !== document.body) return;
    const dialog = [...document.querySelectorAll("dialog[open]")].at(-1);
    const heir = heirs.get(dialog ?? document.body)?.find((element) => element?.checkVisibility());
    focused = undefined;
    // A row's first control opens it, so that one more Enter deletes nothing.
    const next = heir?.matches("li") ? controlsIn(heir)[0] : (heir as HTMLElement | undefined);
    if (next) next.focus();
    else if (dialog) controlsIn(dialog)[0]?.focus();
    else focusPage();
  }).observe(document.body, { childList: true, subtree: true });
}
