import { StoredValue, useValue } from "../lib/value.ts";
import { IconButton } from "../ui/Button.tsx";

const THEMES = {
  system: { icon: "system", next: "light" },
  light: { icon: "sun", next: "dark" },
  dark: { icon: "moon", next: "system" },
} as const;

const theme = new StoredValue<keyof typeof THEMES>(localStorage, "anabranch.theme", "system");

function applyTheme() {
  document.documentElement.dataset.theme = theme.current;
}
applyTheme();
theme.subscribe(applyTheme);

export function ThemeButton() {
  const name = useValue(theme);
  const { icon, next } = THEMES[name];
  return <IconButton repeats icon={icon} label={`Theme: ${name}`} onClick={() => theme.put(next)} />;
}
