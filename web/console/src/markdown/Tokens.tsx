// biome-ignore-all lint/suspicious/noArrayIndexKey: a token is known by its place in the text

import { decodeHTMLStrict } from "entities/decode";
import type { MarkedToken, Token, Tokens } from "marked";
import { memo, type ReactNode } from "react";
import { safeAddress } from "../lib/links.ts";
import { Icon } from "../ui/Icon.tsx";
import { Citation } from "./Citation.tsx";
import { CodeBlock } from "./CodeBlock.tsx";

interface BlockProps {
  token: Token;
  growing: boolean;
}

export function Blocks({ tokens, growing }: { tokens: Token[]; growing: boolean }) {
  return tokens.map((token, place) => (
    <Block key={place} token={token} growing={growing && place === tokens.length - 1} />
  ));
}

const Block = memo(({ token, growing }: BlockProps) => render(token, growing));

function all(tokens: Token[] = []): ReactNode {
  return <Blocks tokens={tokens} growing={false} />;
}

function render(anyToken: Token, growing: boolean): ReactNode {
  const token = anyToken as MarkedToken | { type: "citation"; raw: string; name: string };
  switch (token.type) {
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading": {
      const Heading = `h${Math.min(token.depth + 1, 6)}` as "h2";
      return <Heading>{all(token.tokens)}</Heading>;
    }
    case "code":
      return <CodeBlock code={token.text} language={token.lang?.split(/\s/)[0] ?? ""} growing={growing} />;
    case "blockquote":
      return <blockquote>{all(token.tokens)}</blockquote>;
    case "list":
      return token.ordered ? (
        <ol start={Number(token.start)}>{all(token.items)}</ol>
      ) : (
        <ul>{all(token.items)}</ul>
      );
    case "list_item":
      return <li>{all(token.tokens)}</li>;
    case "checkbox":
      return <input type="checkbox" checked={token.checked} disabled />;
    case "table":
      return <Table table={token} />;
    case "hr":
      return <hr />;
    case "br":
      return <br />;
    case "strong":
      return <strong>{all(token.tokens)}</strong>;
    case "em":
      return <em>{all(token.tokens)}</em>;
    case "del":
      return <del>{all(token.tokens)}</del>;
    case "codespan":
      return <code>{token.text}</code>;
    case "link":
      return <Link token={token}>{all(token.tokens)}</Link>;
    case "image":
      // Loading an image would tell its host who is reading, and whatever a model put in the address.
      return (
        <Link token={token}>
          <Icon name="image" /> {token.text || "Image"}
        </Link>
      );
    case "citation":
      return <Citation name={token.name} written={token.raw} />;
    case "text":
      return token.tokens ? all(token.tokens) : decodeHTMLStrict(token.raw);
    case "escape":
      return token.text;
    case "html":
      // A table's cell has no other way to break a line.
      if (/^<br ?\/?>$/i.test(token.raw)) return <br />;
      return token.block ? <p className="plain">{token.raw.trim()}</p> : token.raw;
    case "space":
    case "def":
      return null;
  }
}

function Link({ token, children }: { token: Tokens.Link | Tokens.Image; children: ReactNode }) {
  const address = safeAddress(decodeHTMLStrict(token.href));
  if (!address) return children;
  return (
    <a href={address} title={address} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

function Table({ table }: { table: Tokens.Table }) {
  const row = (cells: Tokens.TableCell[], Cell: "th" | "td") =>
    cells.map((cell, place) => (
      <Cell key={place} data-align={cell.align}>
        {all(cell.tokens)}
      </Cell>
    ));
  return (
    <div className="table-frame">
      <table>
        <thead>
          <tr>{row(table.header, "th")}</tr>
        </thead>
        <tbody>
          {table.rows.map((cells, place) => (
            <tr key={place}>{row(cells, "td")}</tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
