import { useValue, Value } from "../lib/value.ts";
import { IconButton } from "../ui/IconButton.tsx";

const THEMES = {
  system: { icon: "system", next: "light" },
  light: { icon: "sun", next: "dark" },
  dark: { icon: "moon", next: "system" },
} as const;

const theme = new Value<keyof typeof THEMES>("system", "anabranch.theme");

function applyTheme() {
  document.documentElement.dataset.theme = theme.current;
}
applyTheme();
theme.subscribe(applyTheme);

export function ThemeButton() {
  const name = useValue(theme);
  const { icon, next } = THEMES[name];
  return <IconButton icon={icon} label={`Theme: ${name}`} onClick={() => theme.put(next)} />;
}
