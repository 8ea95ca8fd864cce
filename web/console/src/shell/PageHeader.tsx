import { type ReactNode, useEffect } from "react";
import { flushSync } from "react-dom";
import { Value } from "../lib/value.ts";
import { IconButton } from "../ui/IconButton.tsx";

/** On a narrow screen the sidebar is a drawer. */
export const drawerOpen = new Value(false);

export function PageHeader({ title, children }: { title: string; children?: ReactNode }) {
  useEffect(() => {
    document.title = `${title} · Anabranch`;
  }, [title]);
  return (
    <header className="page-header">
      <IconButton className="drawer-button" icon="menu" label="Open the menu" onClick={openDrawer} />
      <h1>{title}</h1>
      {children}
    </header>
  );
}

function openDrawer() {
  flushSync(() => drawerOpen.put(true));
  document.querySelector<HTMLElement>(".sidebar a")?.focus();
}
