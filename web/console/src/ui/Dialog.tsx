import { type ReactNode, useEffect, useRef } from "react";
import { createPortal } from "react-dom";
import { IconButton } from "./IconButton.tsx";

interface Props {
  title: string;
  detail?: string | undefined;
  onClose: () => void;
  children: ReactNode;
}

/** A panel at the side, over the page. The browser keeps the focus in it, and gives it back on closing. */
export function Dialog({ title, detail, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return createPortal(
    <dialog ref={dialog} className="panel" aria-label={title} closedby="any" onClose={onClose}>
      <header>
        <div>
          <h2>{title}</h2>
          {detail && <p className="muted">{detail}</p>}
        </div>
        <IconButton icon="close" label="Close" onClick={() => dialog.current?.close()} />
      </header>
      <div className="panel-body">{children}</div>
    </dialog>,
    document.body,
  );
}
