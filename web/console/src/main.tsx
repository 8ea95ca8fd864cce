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
