import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { apiKey } from "../lib/key.ts";
import { useSettled } from "../lib/load.ts";
import type { Route } from "../lib/route.ts";
import { Icon, type IconName } from "../ui/Icon.tsx";
import { IconButton } from "../ui/IconButton.tsx";
import { Logo } from "../ui/Logo.tsx";
import { SearchField } from "../ui/SearchField.tsx";
import { ChatList } from "./ChatList.tsx";
import { drawerOpen } from "./PageHeader.tsx";
import { ThemeButton } from "./ThemeButton.tsx";

export function Sidebar({ route }: { route: Route }) {
  const { user_id: user } = useAccount();
  const [query, setQuery] = useState("");
  const [inBin, setInBin] = useState(false);
  const settledQuery = useSettled(query.trim());
  return (
    <aside className="sidebar">
      <div className="brand">
        <Logo size={24} />
        Anabranch
      </div>
      <nav aria-label="Pages">
        <PageLink href="#/" icon="plus" text="New chat" current={route.view === "chat" && !route.chatId} />
        <PageLink href="#/notes" icon="note" text="Notes" current={route.view === "notes"} />
        <PageLink href="#/usage" icon="chart" text="Usage" current={route.view === "usage"} />
      </nav>
      <div className="chat-filter">
        <SearchField label={inBin ? "Search the bin" : "Search chats"} value={query} onChange={setQuery} />
        <IconButton icon="bin" label="Bin" aria-pressed={inBin} onClick={() => setInBin(!inBin)} />
      </div>
      <ChatList key={String(inBin)} query={settledQuery} inBin={inBin} openId={route.chatId} />
      <footer>
        <span className="avatar">{Array.from(user)[0]}</span>
        <span className="clipped">{user}</span>
        <ThemeButton />
        <IconButton icon="signOut" label="Sign out" onClick={signOut} />
      </footer>
    </aside>
  );
}

function PageLink(props: { href: string; icon: IconName; text: string; current: boolean }) {
  return (
    <a
      href={props.href}
      aria-current={props.current ? "page" : undefined}
      onClick={() => drawerOpen.put(false)}
    >
      <Icon name={props.icon} />
      {props.text}
    </a>
  );
}

function signOut() {
  apiKey.put(null);
  // A fresh page holds none of this user's drafts.
  location.replace(location.pathname);
}
