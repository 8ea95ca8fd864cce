/**
 * Markdown as a tree. Blocks are cheap to find and the text inside them is not, so the two are parsed apart:
 * a growing answer then parses only the text that changed.
 */

import markdownIt, { type Env, type Token } from "markdown-it";
import cjkFriendly from "markdown-it-cjk-friendly";

export interface Node {
  token: Token;
  children: Node[];
}

/** The link definitions, which may stand far from their links. */
export type References = Env["references"];

/** Deeper nesting is flattened: thousands of levels would overflow the stack. */
const MOST_LEVELS = 40;

const parser = markdownIt({ breaks: true, linkify: true }).use(cjkFriendly);
addInline("citation", /\[source: ?([^\]\n]{1,300})\](?!\()/y);
addInline("checkbox", /^\[([ xX])\] /y);
// A table's cell has no other way to break a line.
addInline("hardbreak", /<br ?\/?>/iy);

export function parseBlocks(text: string): { nodes: Node[]; references: References } {
  const tokens: Token[] = [];
  const env: Env = {};
  parser.block.parse(text.replace(/\r\n?/g, "\n"), parser, env, tokens);
  return { nodes: treeOf(tokens), references: env.references };
}

export function parseInline(text: string, references: References): Node[] {
  return treeOf(parser.parseInline(text, { references })[0]?.children ?? []);
}

/** Makes a token of what `pattern` matches. Its `info` is the pattern's first group. */
function addInline(type: string, pattern: RegExp): void {
  parser.inline.ruler.before("link", type, (state, onlyLooking) => {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax) return false;
    if (!onlyLooking) Object.assign(state.push(type, "", 0), { content: match[0], info: match[1] ?? "" });
    state.pos = pattern.lastIndex;
    return true;
  });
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
