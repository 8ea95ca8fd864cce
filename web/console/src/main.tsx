import "./theme.css";
import "./ui/controls.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./shell/App.tsx";
import { takeKeyFromAddress } from "./shell/signInLink.ts";

void takeKeyFromAddress();
addEventListener("hashchange", takeKeyFromAddress);

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
