// @vitest-environment jsdom

import { expect, test, vi } from "vitest";
import { draw } from "../src/markdown/drawing.ts";

// jsdom has no canvas, so Mermaid measures text by its own tables.
vi.spyOn(HTMLCanvasElement.prototype, "getContext").mockReturnValue(null);

async function drawn(code: string) {
  const svg = decodeURIComponent((await draw(code))?.replace(/^[^,]*,/, "") ?? "");
  return new DOMParser().parseFromString(svg, "image/svg+xml").querySelector(".light") as Element;
}

test.each([
  ["graph LR\nA-->B", ["A", "B"], 1],
  ["graph TD; A-->B; B-->C;", ["A", "B", "C"], 2],
  ["graph LR\n用户-->Müller", ["用户", "Müller"], 1],
  ['graph LR\nA["<img src=/bait>"]', ["<img src=/bait>"], 0],
])("%j has its names and arrows", async (code, names, arrows) => {
  const drawing = await drawn(code);
  expect([...drawing.querySelectorAll("text")].map((text) => text.textContent)).toEqual(names);
  expect(drawing.querySelectorAll(".edge .marker")).toHaveLength(arrows);
});

test("what Mermaid cannot read is not drawn", async () => {
  expect(await draw("no such kind")).toBeNull();
});
