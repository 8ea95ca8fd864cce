import { expect, test } from "vitest";
import { changesBetween } from "../src/agents/changes.ts";
import type { Definition } from "../src/agents/versions.ts";

function marked(before: Definition, after: Definition) {
  return changesBetween(before, after).map(({ label, pieces }) => [
    label,
    pieces
      .map(({ value, added, removed }) => (added ? `{+${value}}` : removed ? `{-${value}}` : value))
      .join(""),
  ]);
}

test("only the words that differ are marked", () => {
  expect(marked({ base: "a", prompt: "Within 30 days." }, { base: "a", prompt: "Within 60 days." })).toEqual([
    ["Prompt", "Within {-30}{+60} days."],
  ]);
});

test("an unset key differs from an empty list and from false", () => {
  expect(marked({}, { tools: [], search_first: false })).toEqual([
    ["Search the notes first", "{-(as its base)}{+No}"],
    ["Only some tools", "{-(as its base)}{+(none)}"],
  ]);
});

test("long texts with little in common are shown whole", () => {
  const [old, now] = ["a", "b"].map((word) => Array.from({ length: 2000 }, (_, n) => word + n).join(" "));
  expect(marked({ prompt: old }, { prompt: now })).toEqual([["Prompt", `{-${old}}{+${now}}`]]);
});
