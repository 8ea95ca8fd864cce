import { type MouseEvent, type ReactNode, useEffect, useRef } from "react";
import { createPortal } from "react-dom";
import { IconButton } from "./Button.tsx";

interface Props {
  title: string;
  detail?: string | undefined;
  /** A panel stands at the side, and a prompt in the middle. */
  shape?: "panel" | "prompt";
  onClose: () => void;
  children: ReactNode;
}

/** Lies over the page. The browser keeps the focus in it. */
export function Dialog({ title, detail, shape = "panel", onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector("textarea")?.focus();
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
