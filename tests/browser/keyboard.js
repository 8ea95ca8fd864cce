// The page's half of keyboard.py. It notes where each key has put the focus, and chooses the next key.
() => {
  const CONTROLS = `a[href], button, summary, input, select, textarea, [tabindex="0"],
    [role="button"], [role="link"], [role="tab"], [role="checkbox"], [role="switch"]`;
  const scope = [...document.querySelectorAll("dialog:modal")].at(-1) ?? document.body;

  const isUsable = (element) =>
    element.checkVisibility({ visibilityProperty: true }) && !element.closest("[inert], :disabled");
  const hasHand = (element) => getComputedStyle(element).cursor === "pointer";
  // Something that invites a click is a control too, whatever its tag. A label stands for its field.
  const isControl = (element) =>
    element.matches(CONTROLS) ||
    (hasHand(element) && !hasHand(element.parentElement) && !element.closest(`label, ${CONTROLS}`));
  const controlsIn = (box) => [...box.querySelectorAll("*")].filter((each) => isControl(each) && isUsable(each));

  // A text field may leave it to the frame around it to show the focus.
  const lookOf = (element) =>
    [element, ...(element.matches("input, textarea") ? [element.parentElement] : [])]
      .map((each) => getComputedStyle(each))
      .flatMap((style) => [
        style.outlineStyle !== "none" && parseFloat(style.outlineWidth) > 0 && style.outlineColor,
        ...[style.borderColor, style.boxShadow, style.backgroundColor],
      ])
      .join();
  const isInSight = (element) =>
    element.checkVisibility({ opacityProperty: true }) &&
    [...element.getClientRects()].some(({ left, right, top, bottom }) =>
      [0.05, 0.5, 0.95].some((share) => {
        const between = (from, to, most) => Math.max(from, 0) * (1 - share) + Math.min(to, most) * share;
        const [x, y] = [between(left, right, innerWidth), between(top, bottom, innerHeight)];
        return element.contains(document.elementFromPoint(x, y));
      }),
    );

  const focusedBefore = document.activeElement;
  focusedBefore.blur();
  const unfocusedLooks = new Map(controlsIn(scope).map((control) => [control, lookOf(control)]));
  const unreached = new Set(unfocusedLooks.keys());
  const faults = [];
  const fault = (control, what) => faults.push(`${control.outerHTML.slice(0, 160)} ${what}`);
  // Enough to go round twice. A date's field takes several presses.
  let pressesLeft = 4 * unreached.size + 30;

  // In a long list Tab goes through one row and then leaves, and the arrows move between the rows.
  const rowOf = (control) => control.closest(".stretch > *") ?? control.closest("li");
  const listOf = (control) => rowOf(control)?.closest("ul, .transcript");
  const isAbove = (control, row) => row.compareDocumentPosition(control) & Node.DOCUMENT_POSITION_PRECEDING;
  const wentUpFrom = new Set();
  let wentDownFrom;
  const keyFrom = (focused) => {
    const row = focused.matches("a, button, summary") && rowOf(focused);
    if (!row) return "Tab";
    const hasMissed = [...unreached].some((each) => listOf(each) === listOf(focused) && isAbove(each, row));
    if (hasMissed && !wentUpFrom.has(focused)) {
      wentUpFrom.add(focused);
      return "ArrowUp";
    }
    wentDownFrom = controlsIn(row).at(-1) === focused && wentDownFrom !== focused ? focused : undefined;
    return wentDownFrom ? "ArrowDown" : "Tab";
  };

  return {
    nextKey() {
      const focused = document.activeElement;
      if (unreached.delete(focused)) {
        if (lookOf(focused) === unfocusedLooks.get(focused)) fault(focused, "does not show its focus");
        else if (!isInSight(focused)) fault(focused, "is out of sight when it has the focus");
      }
      return [...unreached].some(isUsable) && pressesLeft-- > 0 ? keyFrom(focused) : null;
    },
    finish() {
      for (const control of unreached) if (isUsable(control)) fault(control, "is not reached by keyboard");
      document.activeElement.blur();
      focusedBefore.focus();
      return faults;
    },
  };
}
