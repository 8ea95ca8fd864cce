import type { Token } from "markdown-it";
import { createContext, createElement, Fragment, memo, type ReactNode, use, useMemo } from "react";
import { safeAddress } from "../lib/links.ts";
import { Icon } from "../ui/Icon.tsx";
import { Citation } from "./Citation.tsx";
import { CodeBlock } from "./CodeBlock.tsx";
import { Diagram } from "./Diagram.tsx";
import { Formula } from "./Formula.tsx";
import { type Node, parseBlocks, parseInline, type References } from "./parse.ts";
import "./markdown.css";

interface Props {
  text: string;
  /** More text is on its way. */
  growing?: boolean;
}

const ReferencesContext = createContext<References>(undefined);

/** Markdown as React elements. No string in it ever becomes HTML. */
export const Markdown = memo(function Markdown({ text, growing = false }: Props) {
  const { nodes, references } = parseBlocks(text);
  // Each parse makes a new object. As text it compares equal, so finished paragraphs are left alone.
  const asText = JSON.stringify(references);
  const sameReferences = useMemo(() => (asText ? JSON.parse(asText) : undefined), [asText]);
  return (
    <div className="markdown" dir="auto">
      <ReferencesContext value={sameReferences}>{renderAll(nodes, growing)}</ReferencesContext>
    </div>
  );
});

const Inline = memo(function Inline({ text }: { text: string }) {
  return renderAll(parseInline(text, use(ReferencesContext)), false);
});

function renderAll(nodes: Node[], growing: boolean): ReactNode[] {
  return nodes.map((node, place) => render(node, place, growing && place === nodes.length - 1));
}

function render({ token, children }: Node, key: number, growing: boolean): ReactNode {
  const inside = renderAll(children, growing);
  switch (token.type) {
    case "text":
      return token.content;
    case "inline":
      return <Inline key={key} text={token.content} />;
    case "paragraph_open":
      return token.hidden ? <Fragment key={key}>{inside}</Fragment> : <p key={key}>{inside}</p>;
    case "heading_open":
      // The page's title is the only h1.
      return createElement(`h${Math.min(Number(token.tag[1]) + 1, 6)}`, { key }, inside);
    case "fence":
    case "code_block": {
      const language = token.info.trim().split(/\s/)[0] ?? "";
      const code = token.content.replace(/\n$/, "");
      if (language === "mermaid" && !growing) return <Diagram key={key} code={code} />;
      if (language === "math" && !growing) return <Formula key={key} tex={code} written={code} display />;
      return <CodeBlock key={key} {...{ code, language, growing }} />;
    }
    case "math":
    case "math_display":
      return <Formula key={key} tex={token.info} written={token.content} display={token.type !== "math"} />;
    case "ordered_list_open":
      return createElement("ol", { key, start: token.attrGet("start") }, inside);
    case "table_open":
      return (
        <div key={key} className="table-frame" tabIndex={0}>
          <table>{inside}</table>
        </div>
      );
    case "th_open":
    case "td_open":
      return createElement(token.tag, { key, "data-align": attribute(token, "style").split(":")[1] }, inside);
    case "hr":
      return <hr key={key} />;
    case "softbreak":
    case "hardbreak":
      return <br key={key} />;
    case "code_inline":
      return <code key={key}>{token.content}</code>;
    case "checkbox":
      return <input key={key} type="checkbox" aria-label="Done" checked={token.info !== " "} disabled />;
    case "citation":
      return <Citation key={key} names={token.info} written={token.content} />;
    case "link_open":
      return (
        <Link key={key} to={attribute(token, "href")}>
          {inside}
        </Link>
      );
    case "image":
      // Loading an image would tell its host who is reading, and whatever a model put in the address.
      return (
        <Link key={key} to={attribute(token, "src")}>
          <Icon name="image" /> {token.content || "Image"}
        </Link>
      );
    default:
      // Lists, quotes, emphasis and a table's rows. The tag is the parser's own, never the text's.
      return token.tag ? createElement(token.tag, { key }, inside) : null;
  }
}

function Link({ to, children }: { to: string; children: ReactNode }) {
  const address = safeAddress(to);
  if (!address) return children;
  return (
    <a href={address} title={address} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

function attribute(token: Token, name: string): string {
  return String(token.attrGet(name) ?? "");
}
