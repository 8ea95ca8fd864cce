import { type MouseEvent, type ReactNode, useEffect, useRef } from "react";
import { createPortal } from "react-dom";
import { Value } from "../lib/value.ts";
import { IconButton } from "./Button.tsx";

interface Props {
  title: string;
  detail?: string | undefined;
  /** A panel stands at the side, and a prompt in the middle. */
  shape?: "panel" | "prompt";
  onClose: () => void;
  children: ReactNode;
}

/** The last lies on top. */
export const openDialogs = new Value<HTMLDialogElement[]>([]);

/** Lies over the page. The browser keeps the focus in it. */
export function Dialog({ title, detail, shape = "panel", onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const element = dialog.current as HTMLDialogElement;
    element.showModal();
    element.querySelector("textarea")?.focus();
    openDialogs.put([...openDialogs.current, element]);
    return () => openDialogs.put(openDialogs.current.filter((other) => other !== element));
  }, []);
  // With `closedby`, a double click on the button that opens the dialog would close it again.
  const closeFromBackdrop = (event: MouseEvent) => {
    if (event.target !== dialog.current) return;
    event.preventDefault();
    if (event.detail === 1) dialog.current?.close();
  };
  return createPortal(
    <dialog
      ref={dialog}
      className={shape}
      aria-label={title}
      onClose={onClose}
      onMouseDown={closeFromBackdrop}
    >
      <header>
        <div>
          <h2>{title}</h2>
          {detail && <p className="muted">{detail}</p>}
        </div>
        <IconButton icon="close" label="Close" onClick={() => dialog.current?.close()} />
      </header>
      <div className="dialog-body" tabIndex={shape === "panel" ? 0 : undefined}>
        {children}
      </div>
    </dialog>,
    document.body,
  );
}
