import { Component, memo, type ReactNode, useState } from "react";
import { GrowingLexer, lex } from "./lexer.ts";
import { Blocks } from "./Tokens.tsx";
import "./markdown.css";

interface Props {
  text: string;
  /** More text is on its way. */
  growing?: boolean;
}

/** Markdown as React elements. No string in it ever becomes HTML. */
export const Markdown = memo(function Markdown(props: Props) {
  return (
    <div className="markdown" dir="auto">
      <PlainOnFailure text={props.text}>
        <Parsed {...props} />
      </PlainOnFailure>
    </div>
  );
});

function Parsed({ text, growing = false }: Props) {
  const [lexer] = useState(() => new GrowingLexer());
  // The finished text is lexed whole, since a link's definition may stand far below the link.
  return <Blocks tokens={growing ? lexer.lex(text) : lex(text)} growing={growing} />;
}

/** Nesting thousands deep overflows the lexer's stack. Such a text is shown as it was written. */
class PlainOnFailure extends Component<{ text: string; children: ReactNode }> {
  override state = { failed: false };

  static getDerivedStateFromError = () => ({ failed: true });

  override render() {
    return this.state.failed ? <p className="plain">{this.props.text}</p> : this.props.children;
  }
}
