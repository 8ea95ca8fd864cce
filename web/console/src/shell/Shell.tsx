import { useEffect } from "react";
import { ChatPage } from "../chat/ChatPage.tsx";
import { useFeed } from "../lib/feed.ts";
import { useRoute } from "../lib/route.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { focusPage } from "../ui/focus.ts";
import { OtherPage } from "./OtherPage.tsx";
import { closeDrawer, drawerOpen } from "./PageHeader.tsx";
import { ADMIN_PAGES, APPROVALS_PAGE, PAGES } from "./pages.ts";
import { Sidebar } from "./Sidebar.tsx";

export function Shell() {
  const route = useRoute();
  const open = useValue(drawerOpen);
  const page = [APPROVALS_PAGE, ...PAGES, ...ADMIN_PAGES].find(({ view }) => view === route.view);
  useFeed();
  useEffect(() => {
    addEventListener("keydown", onEscape);
    return () => removeEventListener("keydown", onEscape);
  }, []);

  return (
    <div className="shell" data-drawer={open ? "open" : "closed"}>
      <Button className="skip button" inert={open} onClick={focusPage}>
        Skip to the page
      </Button>
      <Sidebar route={route} />
      <Button className="scrim" aria-label="Close the menu" onClick={closeDrawer} />
      <main tabIndex={-1} inert={open}>
        {page ? <OtherPage page={page} /> : <ChatPage chatId={route.id} />}
      </main>
    </div>
  );
}

function onEscape(event: KeyboardEvent) {
  if (event.key !== "Escape") return;
  closeDrawer();
  if (event.shiftKey) focusPage();
}
