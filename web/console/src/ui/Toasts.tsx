import { useEffect, useRef } from "react";
import { createPortal } from "react-dom";
import { useValue } from "../lib/value.ts";
import { Button, IconButton } from "./Button.tsx";
import { openDialogs } from "./Dialog.tsx";
import { shownToast } from "./toast.ts";

const SHOWN_MS = 10_000;

/** Moves the toast to the foot of the screen while it would cover the control that has the focus. */
function uncoverFocus(toast: HTMLElement): void {
  const focused = document.activeElement;
  if (!focused || toast.contains(focused)) return;
  toast.classList.remove("low");
  const [own, control] = [toast.getBoundingClientRect(), focused.getBoundingClientRect()];
  const isBeside = control.right < own.left || control.left > own.right;
  toast.classList.toggle("low", !isBeside && (control.top + control.bottom) / 2 < own.bottom);
}

export function Toasts() {
  const message = useValue(shownToast);
  // Nothing outside an open dialog can be pressed.
  const host = useValue(openDialogs).at(-1) ?? document.body;
  const element = useRef<HTMLOutputElement>(null);
  useEffect(() => {
    if (!message || !host.isConnected) return;
    // As a popover it lies above all else, wherever its host is.
    element.current?.togglePopover(false);
    element.current?.togglePopover(true);
    const timer = setInterval(() => {
      if (!element.current?.matches(":hover, :focus-within")) shownToast.put(null);
    }, SHOWN_MS);
    const onKeyUp = () => element.current && uncoverFocus(element.current);
    addEventListener("keyup", onKeyUp);
    return () => {
      clearInterval(timer);
      removeEventListener("keyup", onKeyUp);
    };
  }, [message, host]);

  if (!message) return null;
  const { text, action } = message;
  const act = () => {
    shownToast.put(null);
    return action?.run();
  };
  return createPortal(
    <output ref={element} popover="manual" className="toast">
      <span>{text}</span>
      {action && (
        <Button className="toast-action" onClick={act}>
          {action.label}
        </Button>
      )}
      <IconButton icon="close" label="Dismiss" onClick={() => shownToast.put(null)} />
    </output>,
    host,
  );
}
