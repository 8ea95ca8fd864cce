import { type ReactNode, useEffect } from "react";
import { flushSync } from "react-dom";
import { Value } from "../lib/value.ts";
import { IconButton } from "../ui/Button.tsx";

/** On a narrow screen the sidebar is a drawer. */
export const drawerOpen = new Value(false);
// A wider screen has no drawer, and the page behind it must come to life again.
matchMedia("(max-width: 48rem)").addEventListener("change", () => drawerOpen.put(false));

export function PageHeader({ title, children }: { title: string; children?: ReactNode }) {
  useTitle(title);
  return (
    <header className="page-header">
      <IconButton className="drawer-button" icon="menu" label="Open the menu" onClick={openDrawer} />
      <h1>{title}</h1>
      {children}
    </header>
  );
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Anabranch`;
  }, [title]);
}

function openDrawer() {
  flushSync(() => drawerOpen.put(true));
  document.querySelector<HTMLElement>(".sidebar a")?.focus();
}

export function closeDrawer(): void {
  if (!drawerOpen.current) return;
  flushSync(() => drawerOpen.put(false));
  document.querySelector<HTMLElement>(".drawer-button")?.focus();
}
