import { Marked, type Token, type TokenizerExtension } from "marked";
import cjkFriendly from "marked-cjk-friendly";

const citation: TokenizerExtension = {
  name: "citation",
  level: "inline",
  tokenizer(source) {
    const match = /^\[source: ?([^\]\n]{1,300})\](?!\()/.exec(source);
    return match ? { type: "citation", raw: match[0], name: match[1]?.trim() } : undefined;
  },
};

const marked = new Marked({ gfm: true, breaks: true, extensions: [citation] }, cjkFriendly());

export function lex(text: string): Token[] {
  return marked.lexer(text);
}

/** Lexes a text that grows at its end, at a cost that follows its last blocks and not its length. */
export class GrowingLexer {
  #settledText = "";
  #settled: Token[] = [];

  lex(source: string): Token[] {
    const text = source.replaceAll("\r\n", "\n");
    if (!text.startsWith(this.#settledText)) {
      this.#settledText = "";
      this.#settled = [];
    }
    const rest = text.slice(this.#settledText.length);
    const fresh = lex(rest);
    const all = [...this.#settled, ...fresh];
    // More text can change the last block, or join it to the one before the blank line, as in a list.
    const closed = fresh.slice(0, -3);
    const closedText = closed.map((token) => token.raw).join("");
    if (rest.startsWith(closedText)) {
      this.#settled.push(...closed);
      this.#settledText += closedText;
    }
    return all;
  }
}
