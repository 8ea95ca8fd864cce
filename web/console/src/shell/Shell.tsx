import { useEffect } from "react";
import { ChatPage } from "../chat/ChatPage.tsx";
import { useOnDemand } from "../lib/onDemand.ts";
import { useRoute } from "../lib/route.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { focusPage } from "../ui/focus.ts";
import { Loaded } from "../ui/Loaded.tsx";
import { closeDrawer, drawerOpen, PageHeader } from "./PageHeader.tsx";
import { PAGES, type PageEntry } from "./pages.ts";
import { Sidebar } from "./Sidebar.tsx";

export function Shell() {
  const route = useRoute();
  const open = useValue(drawerOpen);
  const page = PAGES.find(({ view }) => view === route.view);
  useEffect(() => {
    addEventListener("keydown", onEscape);
    return () => removeEventListener("keydown", onEscape);
  }, []);

  return (
    <div className="shell" data-drawer={open ? "open" : "closed"}>
      <Button className="skip button" onClick={focusPage}>
        Skip to the page
      </Button>
      <Sidebar route={route} />
      <Button className="scrim" aria-label="Close the menu" onClick={closeDrawer} />
      <main tabIndex={-1}>
        {page ? <OtherPage key={page.view} page={page} /> : <ChatPage chatId={route.id} />}
      </main>
    </div>
  );
}

function OtherPage({ page }: { page: PageEntry }) {
  const code = useOnDemand(page.view, page.load);
  return (
    <>
      <PageHeader title={page.title} />
      <div className="page">
        <div>
          <Loaded query={code}>{({ default: Page }) => <Page />}</Loaded>
        </div>
      </div>
    </>
  );
}

function onEscape(event: KeyboardEvent) {
  if (event.key !== "Escape") return;
  closeDrawer();
  if (event.shiftKey) focusPage();
}
