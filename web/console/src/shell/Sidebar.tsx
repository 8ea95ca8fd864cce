import { useState } from "react";
import { useWaitingTurns } from "../approvals/approvals.ts";
import { useAccount } from "../lib/account.ts";
import { sum } from "../lib/format.ts";
import type { Route } from "../lib/route.ts";
import { apiKey } from "../lib/session.ts";
import { useSettled } from "../lib/useSettled.ts";
import { IconButton } from "../ui/Button.tsx";
import { Icon, type IconName } from "../ui/Icon.tsx";
import { Logo } from "../ui/Logo.tsx";
import { SearchField } from "../ui/SearchField.tsx";
import { ChatList } from "./ChatList.tsx";
import { closeDrawer } from "./PageHeader.tsx";
import { ADMIN_PAGES, PAGES } from "./pages.ts";
import { ThemeButton } from "./ThemeButton.tsx";

export function Sidebar({ route }: { route: Route }) {
  const { user_id: user, org, admin } = useAccount();
  const [query, setQuery] = useState("");
  const settledQuery = useSettled(query.trim());
  const approvals = sum(useWaitingTurns().data?.map(({ calls }) => calls.length) ?? []);
  return (
    <aside className="sidebar">
      <div className="brand">
        <Logo size={24} />
        Anabranch
      </div>
      <nav aria-label="Pages">
        <PageLink href="#/" icon="plus" text="New chat" current={route.view === "chats" && !route.id} />
        {approvals > 0 && (
          <PageLink
            href="#/approvals"
            icon="alert"
            text="Approvals"
            count={approvals}
            current={route.view === "approvals"}
          />
        )}
        {PAGES.map(({ view, icon, title }) => (
          <PageLink key={view} href={`#/${view}`} icon={icon} text={title} current={route.view === view} />
        ))}
        {admin && (
          <PageLink
            href="#/admin"
            icon="shield"
            text="Admin"
            current={ADMIN_PAGES.some(({ view }) => view === route.view)}
          />
        )}
      </nav>
      <div className="chat-filter">
        <SearchField label="Search chats" value={query} onChange={setQuery} />
      </div>
      <ChatList query={settledQuery} openId={route.id} />
      <footer>
        <span className="avatar">{Array.from(user)[0]}</span>
        <span className="clipped">
          {user} {org && <span className="muted">in {org}</span>}
        </span>
        <ThemeButton />
        <IconButton icon="signOut" label="Sign out" onClick={() => apiKey.put(null)} />
      </footer>
    </aside>
  );
}

function PageLink(props: { href: string; icon: IconName; text: string; count?: number; current: boolean }) {
  return (
    <a href={props.href} aria-current={props.current ? "page" : undefined} onClick={closeDrawer}>
      <Icon name={props.icon} />
      {props.text} {props.count && <span className="tag pending">{props.count}</span>}
    </a>
  );
}
