import { useState } from "react";
import { IconButton } from "./IconButton.tsx";
import { attempt } from "./Toasts.tsx";

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState(false);
  const copy = async () => {
    if (!navigator.clipboard)
      throw new Error("The browser lets a page copy only over HTTPS or on localhost.");
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  };
  return (
    <IconButton
      icon={copied ? "check" : "copy"}
      label={copied ? "Copied" : label}
      onClick={() => attempt(copy)}
    />
  );
}
