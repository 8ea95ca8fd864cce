import { renderMermaidSVG } from "beautiful-mermaid";

/** Laying out a longer diagram would hold up the page. */
const MOST_CHARACTERS = 4000;
/** The theme's `--raised` and `--text`. An image is told the page's colour scheme, but not its variables. */
const COLOURS = { bg: "light-dark(#ffffff, #232626)", fg: "light-dark(#1d2322, #e7e9e7)" };

/** An image's address for a Mermaid diagram, or nothing if it cannot be drawn. */
export function draw(code: string): string | undefined {
  if (code.length > MOST_CHARACTERS) return undefined;
  try {
    const svg = renderMermaidSVG(code, { ...COLOURS, padding: 16, transparent: true })
      // An image can load no font, so it need not ask for one.
      .replace(/@import url\(.*?\);/g, "")
      .replace("<style>", "<style>svg { color-scheme: light dark }");
    return `data:image/svg+xml,${encodeURIComponent(svg)}`;
  } catch {
    return undefined;
  }
}
