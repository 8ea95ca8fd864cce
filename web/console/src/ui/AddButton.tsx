import { type ReactNode, useState } from "react";
import { Button } from "./Button.tsx";
import { Dialog } from "./Dialog.tsx";
import { Icon } from "./Icon.tsx";

/** Opens a form for something new, in a dialog. */
export function AddButton({
  label,
  children,
}: {
  label: string;
  children: (close: () => void) => ReactNode;
}) {
  const [open, setOpen] = useState(false);
  const close = () => setOpen(false);
  return (
    <>
      <Button className="button at-end" onClick={() => setOpen(true)}>
        <Icon name="plus" /> {label}
      </Button>
      {open && (
        <Dialog shape="prompt" title={label} onClose={close}>
          {children(close)}
        </Dialog>
      )}
    </>
  );
}
