// biome-ignore-all lint/suspicious/noArrayIndexKey: a piece of code is known by its place

import { memo, type ReactNode } from "react";
import { useOnDemand } from "../lib/onDemand.ts";
import { CopyButton } from "../ui/CopyButton.tsx";
import type { lowlight } from "./highlighter.ts";

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

const PIECE_CHARACTERS = 2000;
/** Colouring more at once would hold up the page. A longer line, as in a minified file, stays plain. */
const MOST_COLOURED = 16_000;

interface Props {
  code: string;
  language: string;
  growing: boolean;
}

export const CodeBlock = memo(function CodeBlock({ code, language, growing }: Props) {
  // While code grows only its last piece is coloured again. The price: a comment that spans two loses its colour.
  const pieces = growing || code.length > MOST_COLOURED ? split(code) : [code];
  return (
    <figure className="code">
      <figcaption>
        <span className="clipped">{language || "text"}</span>
        <CopyButton text={code} label="Copy the code" />
      </figcaption>
      <pre tabIndex={0}>
        {pieces.map((piece, place) => (
          <Piece key={place} code={piece} language={language} />
        ))}
      </pre>
    </figure>
  );
});

const Piece = memo(function Piece({ code, language }: Omit<Props, "growing">) {
  const { data } = useOnDemand("highlighter", () => import("./highlighter.ts"), language !== "");
  const coloured = data?.lowlight.registered(language) && code.length <= MOST_COLOURED;
  return <code>{coloured ? data?.lowlight.highlight(language, code).children.map(toElement) : code}</code>;
});

function toElement(node: Node, place: number): ReactNode {
  if (node.type !== "element") return node.type === "text" ? node.value : null;
  return (
    <span key={place} className={(node.properties.className as string[]).join(" ")}>
      {node.children.map(toElement)}
    </span>
  );
}

function split(code: string): string[] {
  const pieces = [];
  for (let start = 0; start < code.length; ) {
    const end = code.indexOf("\n", start + PIECE_CHARACTERS) + 1 || code.length;
    pieces.push(code.slice(start, end));
    start = end;
  }
  return pieces;
}
