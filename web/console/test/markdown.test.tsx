// @vitest-environment jsdom

import { renderToStaticMarkup } from "react-dom/server";
import { expect, test, vi } from "vitest";
import { CitationContext } from "../src/markdown/Citation.tsx";
import { Markdown } from "../src/markdown/Markdown.tsx";

// The browser tests see formulas typeset. These see which text is taken for one.
vi.mock("../src/markdown/Formula.tsx", () => ({
  Formula: ({ tex, display }: { tex: string; display: boolean }) =>
    display ? <dfn>{tex}</dfn> : <var>{tex}</var>,
}));

const URLS: Record<string, string> = {
  "m.pdf": "https://example.com/m.pdf",
  "bad.md": "javascript:alert(1)",
};
const citations = {
  isKnown: (name: string) => ["a.md", "b_c_.md", "x, y.md", ...Object.keys(URLS)].includes(name),
  urlOf: (name: string) => URLS[name],
  open() {},
};

const html = (text: string) =>
  renderToStaticMarkup(
    <CitationContext value={citations}>
      <Markdown text={text} />
    </CitationContext>,
  )
    .replace(/^<div[^>]*>|<\/div>$/g, "")
    .replace(/ (title|target|rel|class|aria-label|type(?=="button"))="[^"]*"/g, "");

test.each([
  ["# Title\r\none\r\ntwo", "<h2>Title</h2><p>one<br/>two</p>"],
  ["3. a\n4. *b*", '<ol start="3"><li>a</li><li><em>b</em></li></ol>'],
  ["- [x] done", '<ul><li><input type="checkbox" disabled="" checked=""/>done</li></ul>'],
  ["**注意：**内容", "<p><strong>注意：</strong>内容</p>"],
  ["\\* &amp; `&amp;`", "<p>* &amp; <code>&amp;amp;</code></p>"],
  ["[docs][1]\n\n[1]: https://example.com/", '<p><a href="https://example.com/">docs</a></p>'],
  ["go-tips.md [source: none.md]", "<p>go-tips.md [source: none.md]</p>"],
  ["<b onclick=x>hi</b>", "<p>&lt;b onclick=x&gt;hi&lt;/b&gt;</p>"],
  ["[Source: a.md]", "<p><button>a.md</button></p>"],
  ["- [source:a.md][SOURCE: b_c_.md]", "<ul><li><button>a.md</button><button>b_c_.md</button></li></ul>"],
  [
    "[sources: a.md, x, y.md; source: b_c_.md]",
    "<p><button>a.md</button> <button>x, y.md</button> <button>b_c_.md</button></p>",
  ],
  ["[source: a.md, page 2]", "<p><button>a.md, page 2</button></p>"],
  ["[source: a.md, the end]", "<p><button>a.md</button> (the end)</p>"],
  [
    "[source: m.pdf, p. 2; bad.md]",
    '<p><a href="https://example.com/m.pdf#page=2">m.pdf, page 2</a> <button>bad.md</button></p>',
  ],
  ["\\[ 2 + 3 \\] \\[ 7 - x \\] \\[a<b\\]", "<p><dfn> 2 + 3 </dfn> <dfn> 7 - x </dfn> <dfn>a&lt;b</dfn></p>"],
  ["\\[C++\\] \\[1-3\\] \\[see below\\]", "<p>[C++] [1-3] [see below]</p>"],
  [
    "$x$, $2x + 1$, $5$, $2 \\pi r$, 设$n$为",
    "<p><var>x</var>, <var>2x + 1</var>, <var>5</var>, <var>2 \\pi r</var>, 设<var>n</var>为</p>",
  ],
  ["$a_1 * b_2 * c$ and \\(x^*\\)", "<p><var>a_1 * b_2 * c</var> and <var>x^*</var></p>"],
  ["So:\n$$\na\n- b \\\\\n=\n$$\nend", "<p>So:</p><dfn>\na\n- b \\\\\n=\n</dfn><p>end</p>"],
  ["\\[ E = mc^2 \\]", "<p><dfn> E = mc^2 </dfn></p>"],
  [
    "$5 and $10, or $5-$10 \\[1\\] $HOME/$USER `$a$`",
    "<p>$5 and $10, or $5-$10 [1] $HOME/$USER <code>$a$</code></p>",
  ],
  ["[a](/v1/me) [b](tel:1)", "<p>a b</p>"],
])("%j", (text, expected) => {
  expect(html(text)).toBe(expected);
});

test.each([
  "20$/month or 200$/year",
  "20 $/month or 200$ a year",
  "$5 or 10$, as you like",
  "$5/month or 50$/year",
  "US$5 and A$ too",
  "Price ($) and cost ($)",
  "每月20$或每年200$。",
  "$$ is cheap and $$$ is dear",
])("%j stays text", (text) => {
  expect(html(text)).toBe(`<p>${text}</p>`);
});

test.each([
  ["| $P(A|B)$ | b |", "<td><var>P(A|B)</var></td><td>b</td>"],
  ["| $P(A\\|B)$ | \\(|x|\\) |", "<td><var>P(A|B)</var></td><td><var>|x|</var></td>"],
  ["| `a | b` | c |", "<td><code>a | b</code></td><td>c</td>"],
  ["|$a|b$|", "<td>$a</td><td>b$</td>"],
])("the table row %j keeps its cells", (row, cells) => {
  expect(html(`| $|n|$ | m |\n|-|-|\n${row}`)).toContain(
    `<th><var>|n|</var></th><th>m</th></tr></thead><tbody><tr>${cells}</tr>`,
  );
});

test("a table keeps its alignment and line breaks", () => {
  expect(html("|a|\n|-:|\n|1<br>2|")).toContain('<td data-align="right">1<br/>2</td>');
});

test.each([
  ["unclosed emphasis", "*a _b ".repeat(20_000)],
  ["unclosed links", "[a](".repeat(20_000)],
  ["unclosed formulas", "\\(a $b ".repeat(5000)],
  ["deep emphasis", `${"*".repeat(20_000)}a${"*".repeat(20_000)}`],
])("%s neither hangs nor overflows the stack", (_, text) => {
  expect(html(`${text} end`)).toContain("end</p>");
});
