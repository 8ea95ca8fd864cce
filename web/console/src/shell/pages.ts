/** The pages beside the chat. Each is loaded when it is first opened. */

import type { ComponentType } from "react";
import type { IconName } from "../ui/Icon.tsx";

export interface PageEntry {
  /** Its address is `#/VIEW`. */
  view: string;
  title: string;
  load: () => Promise<{ default: ComponentType }>;
}

/** In the sidebar's order. */
export const PAGES: (PageEntry & { icon: IconName })[] = [
  { view: "notes", title: "Notes", icon: "note", load: () => import("../notes/NotesPage.tsx") },
  { view: "usage", title: "Usage", icon: "chart", load: () => import("../usage/UsagePage.tsx") },
  { view: "shares", title: "Shared links", icon: "share", load: () => import("../shares/SharesPage.tsx") },
  {
    view: "export",
    title: "Export and import",
    icon: "download",
    load: () => import("../portability/PortabilityPage.tsx"),
  },
  { view: "bin", title: "Bin", icon: "bin", load: () => import("../bin/BinPage.tsx") },
];

/** In the order of their tabs. The sidebar leads to the first. */
export const ADMIN_PAGES: PageEntry[] = [
  { view: "admin", title: "Usage", load: () => import("../admin/usage/UsageReportPage.tsx") },
  { view: "limits", title: "Limits", load: () => import("../admin/limits/LimitsPage.tsx") },
  { view: "feedback", title: "Feedback", load: () => import("../admin/feedback/FeedbackPage.tsx") },
  { view: "audit", title: "Audit log", load: () => import("../admin/audit/AuditPage.tsx") },
];
