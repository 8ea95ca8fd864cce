/**
 * The console's entry point. Each page has a folder, and an entry in `shell/pages.ts`.
 *
 * - Read with `useGet` or `useList`, inside `<Loaded>`. `lib/feed.ts` says which events reload which topic.
 * - Change something with `send`, and then call `changed(topic)`.
 * - `Button`, `IconButton` and `Form` ignore a double click and show a failure. `ui/Prompts.tsx` asks first.
 * - Keep browser state in `tabValue` or `userValue`, which are erased at sign-out.
 * - Load large code with `useOnDemand`, save a file with `saveFile`, and reword an error in `lib/problems.ts`.
 * - `<EmbeddedChat>` puts a chat into a page, and `chat/choices.ts` adds a field to every turn.
 * - To show a new event, change `applyChunk` and `storedAnswer` in the client, then `chat/AnswerView.tsx`.
 * - Add each new screen to tests/browser/test_screens.py, which runs axe on it.
 */

import "./theme.css";
import "./ui/controls.css";
import "./ui/fields.css";
import "./ui/lists.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { queryClient } from "./lib/queries.ts";
import { restartWhenKeyChanges } from "./lib/session.ts";
import { App } from "./shell/App.tsx";
import { takeKeyFromAddress } from "./shell/signInLink.ts";
import { finishSignIn, forgetOthersTokens } from "./signIn/tokens.ts";
import { ignoreRepeatedPresses } from "./ui/Button.tsx";
import { keepFocus } from "./ui/focus.ts";

restartWhenKeyChanges();
ignoreRepeatedPresses();
keepFocus();
void takeKeyFromAddress();
addEventListener("hashchange", takeKeyFromAddress);

const signingIn = finishSignIn();
void signingIn.then(forgetOthersTokens);
void signingIn.then(() =>
  createRoot(document.getElementById("root") as HTMLElement).render(
    <StrictMode>
      <QueryClientProvider client={queryClient}>
        <App />
      </QueryClientProvider>
    </StrictMode>,
  ),
);
