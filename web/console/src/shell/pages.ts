import type { ComponentType } from "react";
import type { IconName } from "../ui/Icon.tsx";

export interface PageEntry {
  /** Its address is `#/VIEW`. */
  view: string;
  title: string;
  icon: IconName;
  load: () => Promise<{ default: ComponentType }>;
}

/** The pages beside the chat, in the sidebar's order. Each is loaded when it is first opened. */
export const PAGES: PageEntry[] = [
  { view: "notes", title: "Notes", icon: "note", load: () => import("../notes/NotesPage.tsx") },
  { view: "usage", title: "Usage", icon: "chart", load: () => import("../usage/UsagePage.tsx") },
  { view: "bin", title: "Bin", icon: "bin", load: () => import("../bin/BinPage.tsx") },
];
