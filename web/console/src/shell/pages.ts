/** The pages beside the chat. Each is loaded when it is first opened. */

import type { ComponentType } from "react";
import type { IconName } from "../ui/Icon.tsx";

export interface PageEntry {
  /** Its address is `#/VIEW`. */
  view: string;
  title: string;
  /** An admin page that only the operator has. */
  forOperator?: boolean;
  /** An admin page that is about one organisation, which the operator must first choose. */
  needsOrg?: boolean;
  load: () => Promise<{ default: ComponentType }>;
}

/** The sidebar has it only while an approval waits. */
export const APPROVALS_PAGE: PageEntry = {
  view: "approvals",
  title: "Approvals",
  load: () => import("../approvals/ApprovalsPage.tsx"),
};

/** In the sidebar's order. */
export const PAGES: (PageEntry & { icon: IconName })[] = [
  { view: "notes", title: "Notes", icon: "note", load: () => import("../notes/NotesPage.tsx") },
  {
    view: "schedules",
    title: "Schedules",
    icon: "clock",
    load: () => import("../schedules/SchedulesPage.tsx"),
  },
  { view: "memories", title: "Memories", icon: "memory", load: () => import("../memories/MemoriesPage.tsx") },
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
  { view: "people", title: "People", load: () => import("../admin/people/PeoplePage.tsx") },
  { view: "keys", title: "Keys", load: () => import("../admin/keys/KeysPage.tsx") },
  { view: "limits", title: "Limits", load: () => import("../admin/limits/LimitsPage.tsx") },
  { view: "agents", title: "Agents", load: () => import("../agents/AgentsPage.tsx") },
  { view: "models", title: "Models", needsOrg: true, load: () => import("../admin/models/ModelsPage.tsx") },
  { view: "feedback", title: "Feedback", load: () => import("../admin/feedback/FeedbackPage.tsx") },
  { view: "links", title: "Links", load: () => import("../admin/links/LinksPage.tsx") },
  {
    view: "settings",
    title: "Settings",
    needsOrg: true,
    load: () => import("../admin/orgs/SettingsPage.tsx"),
  },
  { view: "audit", title: "Audit log", load: () => import("../admin/audit/AuditPage.tsx") },
  {
    view: "orgs",
    title: "Organisations",
    forOperator: true,
    load: () => import("../admin/orgs/OrgsPage.tsx"),
  },
  {
    view: "webhooks",
    title: "Webhooks",
    forOperator: true,
    load: () => import("../admin/webhooks/DeliveriesPage.tsx"),
  },
];
