import { ChatError } from "anabranch-client";
import { useEffect, useRef } from "react";
import { useValue, Value } from "../lib/value.ts";
import { IconButton } from "./IconButton.tsx";

interface Toast {
  text: string;
  undo?: () => Promise<unknown>;
}

const SHOWN_MS = 10_000;
const shown = new Value<Toast | null>(null);

export function toast(message: Toast): void {
  shown.put(message);
}

/** Runs what the user asked for, and shows why if it fails. */
export async function attempt(action: () => Promise<unknown>): Promise<void> {
  try {
    await action();
  } catch (cause) {
    toast({ text: ChatError.from(cause).message });
  }
}

export function Toasts() {
  const message = useValue(shown);
  const element = useRef<HTMLOutputElement>(null);
  useEffect(() => {
    if (!message) return;
    // As a popover it lies above an open dialog.
    element.current?.togglePopover(false);
    element.current?.togglePopover(true);
    const timer = setTimeout(() => shown.put(null), SHOWN_MS);
    return () => clearTimeout(timer);
  }, [message]);

  if (!message) return null;
  const { text, undo } = message;
  const takeBack = () => {
    shown.put(null);
    if (undo) void attempt(undo);
  };
  return (
    <output ref={element} popover="manual" className="toast">
      <span>{text}</span>
      {undo && (
        <button type="button" onClick={takeBack}>
          Undo
        </button>
      )}
      <IconButton icon="close" label="Dismiss" onClick={() => shown.put(null)} />
    </output>
  );
}
