import { useEffect } from "react";
import { ChatPage } from "../chat/ChatPage.tsx";
import { useRoute } from "../lib/route.ts";
import { useValue } from "../lib/value.ts";
import { NotesPage } from "../notes/NotesPage.tsx";
import { Toasts } from "../ui/Toasts.tsx";
import { UsagePage } from "../usage/UsagePage.tsx";
import { drawerOpen } from "./PageHeader.tsx";
import { Sidebar } from "./Sidebar.tsx";

export function Shell() {
  const route = useRoute();
  const open = useValue(drawerOpen);
  useEffect(() => {
    const closeOnEscape = (event: KeyboardEvent) => event.key === "Escape" && drawerOpen.put(false);
    addEventListener("keydown", closeOnEscape);
    return () => removeEventListener("keydown", closeOnEscape);
  }, []);

  return (
    <div className="shell" data-drawer={open ? "open" : "closed"}>
      <button type="button" className="skip button" onClick={skipToMain}>
        Skip to the page
      </button>
      <Sidebar route={route} />
      <button
        type="button"
        className="scrim"
        aria-label="Close the menu"
        onClick={() => drawerOpen.put(false)}
      />
      <main tabIndex={-1}>
        {route.view === "chat" && <ChatPage chatId={route.chatId} />}
        {route.view === "notes" && <NotesPage />}
        {route.view === "usage" && <UsagePage />}
      </main>
      <Toasts />
    </div>
  );
}

function skipToMain() {
  (document.querySelector<HTMLElement>(".composer textarea") ?? document.querySelector("main"))?.focus();
}
