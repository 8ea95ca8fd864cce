import { Fragment, type ReactNode } from "react";
import { useAccount } from "../lib/account.ts";
import { ADMIN_PAGES, type PageEntry } from "../shell/pages.ts";
import { named, Select } from "../ui/Select.tsx";
import { chosenOrg, useOrg, useOrgs } from "./org.ts";
import "./admin.css";

/** The pages that change nothing, and so keep their filters when the operator chooses another organisation. */
const REPORTS = ["admin", "audit"];

/** What surrounds each admin page: the tabs, and the operator's choice of organisation. */
export function AdminFrame({ page, children }: { page: PageEntry; children: ReactNode }) {
  const { admin, operator } = useAccount();
  const org = useOrg();
  if (!admin) return <p className="card nothing">Only an admin can open this page.</p>;
  const tabs = ADMIN_PAGES.filter(({ forOperator }) => operator || !forOperator);
  return (
    <>
      {operator && <OrgPicker />}
      <nav className="tabs" aria-label="Admin pages">
        {tabs.map((tab) => (
          <a key={tab.view} href={`#/${tab.view}`} aria-current={tab === page ? "page" : undefined}>
            {tab.title}
          </a>
        ))}
      </nav>
      {!tabs.includes(page) ? (
        <p className="card nothing">Only the operator can open this page.</p>
      ) : page.needsOrg && !org ? (
        <p className="card nothing">Choose an organisation above.</p>
      ) : (
        // What was typed for one organisation must not be saved for the next.
        <Fragment key={REPORTS.includes(page.view) ? "" : org}>{children}</Fragment>
      )}
    </>
  );
}

function OrgPicker() {
  const org = useOrg();
  const known = useOrgs().data?.map(({ id }) => id);
  const options: [string, string][] = [["", "All organisations"], ...named(known ?? [])];
  if (org && !known?.includes(org)) options.push([org, known ? `${org} (not found)` : org]);
  return <Select label="Organisation" options={options} value={org} onChange={(id) => chosenOrg.put(id)} />;
}
