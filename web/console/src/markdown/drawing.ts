import mermaid from "mermaid";

/** Laying out a longer diagram would hold up the page. */
const MOST_CHARACTERS = 8000;
/** An image is told the page's colour scheme, so it holds a drawing for each and shows one. */
const STYLE =
  ".dark { display: none } @media (prefers-color-scheme: dark) { .dark { display: inline } .light { display: none } }";

/** An image's address for a Mermaid diagram, or null if Mermaid cannot read it. */
export async function draw(code: string): Promise<string | null> {
  if (code.length > MOST_CHARACTERS || !(await mermaid.parse(code, { suppressErrors: true }))) return null;
  const light = await mermaid.render("light", code, { config: { theme: "redux-color" } });
  const dark = await mermaid.render("dark", code, { config: { theme: "redux-dark-color" } });
  const { width, height } = light;
  const svg =
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}">` +
    `<style>${STYLE}</style><g class="light">${light.svg}</g><g class="dark">${dark.svg}</g></svg>`;
  return `data:image/svg+xml,${encodeURIComponent(svg.toWellFormed())}`;
}
