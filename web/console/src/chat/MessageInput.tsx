import { type ClipboardEvent, type KeyboardEvent, useEffect, useLayoutEffect, useRef } from "react";
import { hasKeyboard } from "../ui/focus.ts";
import { isComposing } from "../ui/keys.ts";

interface Props {
  label: string;
  value: string;
  onChange: (value: string) => void;
  onSubmit: () => void;
  onEscape: () => void;
  onPaste?: (event: ClipboardEvent) => void;
}

/** A text area that grows with its text. Enter submits, and Shift+Enter starts a line. */
export function MessageInput({ label, value, onChange, onSubmit, onEscape, onPaste }: Props) {
  const area = useRef<HTMLTextAreaElement>(null);
  useEffect(() => {
    if (hasKeyboard()) area.current?.focus();
    area.current?.setSelectionRange(area.current.value.length, area.current.value.length);
  }, []);
  useLayoutEffect(() => {
    if (!area.current) return;
    area.current.style.height = "";
    if (value) area.current.style.height = `${area.current.scrollHeight}px`;
  }, [value]);

  const onKeyDown = (event: KeyboardEvent) => {
    if (isComposing(event)) return;
    if (event.key === "Escape" && !event.shiftKey) onEscape();
    if (event.key === "Enter" && !event.shiftKey && hasKeyboard()) {
      event.preventDefault();
      onSubmit();
    }
  };
  return (
    <textarea
      ref={area}
      rows={1}
      dir="auto"
      aria-label={label}
      placeholder={label}
      value={value}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={onKeyDown}
      onPaste={onPaste}
    />
  );
}
