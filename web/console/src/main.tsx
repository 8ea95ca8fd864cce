import "./theme.css";
import "./ui/controls.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { takeKeyFromAddress } from "./lib/key.ts";
import { App } from "./shell/App.tsx";

takeKeyFromAddress();
addEventListener("hashchange", takeKeyFromAddress);

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
