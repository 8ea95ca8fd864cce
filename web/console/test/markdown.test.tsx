import { renderToStaticMarkup } from "react-dom/server";
import { expect, test, vi } from "vitest";
import { Markdown } from "../src/markdown/Markdown.tsx";

// The real button brings in the page's state, which needs a browser.
vi.mock("../src/ui/CopyButton.tsx", () => ({ CopyButton: () => null }));

const html = (text: string) =>
  renderToStaticMarkup(<Markdown text={text} />)
    .replace(/^<div[^>]*>|<\/div>$/g, "")
    .replace(/ (title|target|rel)="[^"]*"/g, "");

test.each([
  ["# Title\r\none\r\ntwo", "<h2>Title</h2><p>one<br/>two</p>"],
  ["3. a\n4. *b*", '<ol start="3"><li>a</li><li><em>b</em></li></ol>'],
  ["- [x] done", '<ul><li><input type="checkbox" disabled="" checked=""/>done</li></ul>'],
  ["**注意：**内容", "<p><strong>注意：</strong>内容</p>"],
  ["\\* &amp; `&amp;`", "<p>* &amp; <code>&amp;amp;</code></p>"],
  ["[docs][1]\n\n[1]: https://example.com/", '<p><a href="https://example.com/">docs</a></p>'],
  ["go-tips.md [source: none.md]", "<p>go-tips.md [source: none.md]</p>"],
  ["<b onclick=x>hi</b>", "<p>&lt;b onclick=x&gt;hi&lt;/b&gt;</p>"],
  ["[a](/v1/me) [b](tel:1)", "<p>a b</p>"],
])("%j", (text, expected) => {
  expect(html(text)).toBe(expected);
});

test("a table keeps its alignment and line breaks", () => {
  expect(html("|a|\n|-:|\n|1<br>2|")).toContain('<td data-align="right">1<br/>2</td>');
});

test.each([
  ["unclosed emphasis", "*a _b ".repeat(20_000)],
  ["unclosed links", "[a](".repeat(20_000)],
  ["deep emphasis", `${"*".repeat(20_000)}a${"*".repeat(20_000)}`],
])("%s neither hangs nor overflows the stack", (_, text) => {
  expect(html(`${text} end`)).toContain("end</p>");
});
