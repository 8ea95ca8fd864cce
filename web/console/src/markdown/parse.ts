/**
 * Markdown as a tree. Blocks are cheap to find and the text inside them is not, so the two are parsed apart:
 * a growing answer then parses only the text that changed.
 */

import markdownIt, { type Env, type StateBlock, type Token } from "markdown-it";
import cjkFriendly from "markdown-it-cjk-friendly";

export interface Node {
  token: Token;
  children: Node[];
}

/** The link definitions, which may stand far from their links. */
export type References = Env["references"];

/** Deeper nesting is flattened: thousands of levels would overflow the stack. */
const MOST_LEVELS = 40;

const MOST_MATH_LINES = 100;
const MATH_CLOSERS: Record<string, string> = { $$: "$$", "\\[": "\\]" };

/** `[source: a.md]` in any case, and as models vary it. The group holds the name, or several. */
export const CITATION = /\[(?:sources?|来源) ?[:：] ?([^\]\n]{1,1000})\](?!\()/gi;

/** What follows a dollar that begins a price or a unit, as in "$5 or", "$5/month" and "($)". */
const NO_FORMULA = /[\s$`/,.;:)]|\d[^$\\^_={}]{0,100}[\s/][A-Za-z]{2}[^$\\^_={}]{0,100}\$/;

const FORMULAS: [type: string, pattern: RegExp][] = [
  ["math", /\\\((.{1,1000}?)\\\)/sy],
  // Prices stay text: a formula has no space just inside its dollars, and no digit or letter just outside.
  [
    "math",
    new RegExp(
      `(?<![\\dA-Za-z$])\\$(?!${NO_FORMULA.source})([^$\`\\n]{0,1000}[^\\s$\`\\\\])\\$(?![\\dA-Za-z{])`,
      "y",
    ),
  ],
  ["math_display", /(?<!\$)\$\$([^$]{1,2000})\$\$(?!\$)/y],
  // Without a sign of mathematics in them, these are Markdown's escaped brackets.
  [
    "math_display",
    /\\\[(?=\s+\S+\s+(?:[-/]|\\\])|[^\]]{0,200}(?:[=^_<>×÷]|[\w)] ?[+*] ?[\w(]|\\[a-z]))(.{1,2000}?)\\\]/sy,
  ],
];

/** What may hold a pipe that is not meant to end a table's cell: a formula, or code. */
const SPANS = new RegExp([...FORMULAS.map(([, pattern]) => pattern.source), "`[^`]+`"].join("|"), "g");
const PIPES = /(?<!\\)\|/g;
const DELIMITER_ROW = /^[\s>|:]*-[-\s|:]*$/;
/** Stands for such a pipe while blocks are parsed. Markdown allows this character in no text. */
const MASK = "\0";

const parser = markdownIt({ breaks: true, linkify: true }).use(cjkFriendly);
addInline("citation", new RegExp(CITATION.source, "iy"));
for (const [type, pattern] of FORMULAS) addInline(type, pattern);
parser.block.ruler.before("fence", "math_block", mathBlock, { alt: ["paragraph", "blockquote", "list"] });

addInline("checkbox", /^\[([ xX])\] /y);
// A table's cell has no other way to break a line.
addInline("hardbreak", /<br ?\/?>/iy);

export function parseBlocks(text: string): { nodes: Node[]; references: References } {
  const tokens: Token[] = [];
  const env: Env = {};
  parser.block.parse(
    withMaskedPipes(text.replace(/\r\n?/g, "\n").replaceAll(MASK, "\ufffd")),
    parser,
    env,
    tokens,
  );
  for (const token of tokens) {
    token.content = token.content.replaceAll(MASK, "|");
    token.info = token.info.replaceAll(MASK, "|");
  }
  return { nodes: treeOf(tokens), references: env.references };
}

export function parseInline(text: string, references: References): Node[] {
  return treeOf(parser.parseInline(text, { references })[0]?.children ?? []);
}

/** Masks the pipes in the formulas and code of each table row that would otherwise have too many cells. */
function withMaskedPipes(text: string): string {
  const cellsOf = (row: string) =>
    row
      .trimEnd()
      .replace(/^[\s>]*\||\|$/g, "")
      .split(PIPES).length;
  const lines = text.split("\n");
  let columns = Infinity;
  const masked = lines.map((line, place) => {
    const next = lines[place + 1] ?? "";
    if (next.includes("|") && DELIMITER_ROW.test(next)) columns = cellsOf(next);
    else if (!line.trim()) columns = Infinity;
    return cellsOf(line) > columns ? line.replace(SPANS, (span) => span.replace(PIPES, MASK)) : line;
  });
  return masked.join("\n");
}

/** Makes a token of what `pattern` matches. Its `info` is the pattern's first group. */
function addInline(type: string, pattern: RegExp): void {
  parser.inline.ruler.before("escape", type, (state, onlyLooking) => {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax) return false;
    if (!onlyLooking) Object.assign(state.push(type, "", 0), { content: match[0], info: match[1] ?? "" });
    state.pos = pattern.lastIndex;
    return true;
  });
}

/** Takes a formula on lines of its own, before a line of it can pass for a list or a heading. */
function mathBlock(state: StateBlock, first: number, end: number, onlyLooking: boolean): boolean {
  const lineAt = (line: number) =>
    state.src.slice((state.bMarks[line] ?? 0) + (state.tShift[line] ?? 0), state.eMarks[line]).trimEnd();
  const closer = MATH_CLOSERS[lineAt(first).slice(0, 2)];
  if (!closer) return false;
  let tex = "";
  for (let line = first; line < Math.min(end, first + MOST_MATH_LINES); line++) {
    tex += line === first ? lineAt(line).slice(2) : `\n${lineAt(line)}`;
    if (!tex.includes(closer)) continue;
    // A formula on one line, or with text after it, is left to the rules for a paragraph's text.
    if (line === first || tex.indexOf(closer) !== tex.length - 2) return false;
    if (!onlyLooking) {
      Object.assign(state.push("math_display", "", 0), {
        content: lineAt(first).slice(0, 2) + tex,
        info: tex.slice(0, -2),
      });
      state.line = line + 1;
    }
    return true;
  }
  return false;
}

function treeOf(tokens: Token[]): Node[] {
  const root: Node[] = [];
  const open = [root];
  for (const token of tokens) {
    const siblings = open.at(-1) ?? root;
    if (token.nesting < 0) open.pop();
    else if (token.nesting > 0 && open.length > MOST_LEVELS) open.push(siblings);
    else {
      const node = { token, children: [] };
      siblings.push(node);
      if (token.nesting > 0) open.push(node.children);
    }
  }
  return root;
}
