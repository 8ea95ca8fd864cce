import { useState } from "react";
import { useGet } from "../lib/queries.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Button } from "../ui/Button.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { type Note, notePath } from "./notes.ts";

/** A note may hold 16 MiB, and laying all that out at once would hold up the page. */
const SHOWN_AT_ONCE = 100_000;
/** The indexer turns Word and HTML files into Markdown. */
const IS_MARKDOWN = /\.(md|markdown|docx|html?)$/i;

export function NoteText({ path }: { path: string }) {
  const note = useGet<Note>("notes", notePath(path));
  return (
    <Loaded query={note}>
      {({ text, error, unread, status }) => (
        <>
          {error && <Notice problem>{error}</Notice>}
          {unread && <Notice>{unread}</Notice>}
          {status === "pending" && !text && <Notice>This file is still being read.</Notice>}
          <WholeText path={path} text={text} />
        </>
      )}
    </Loaded>
  );
}

/** Shows every character, as the model reads them. Formatting hides some, so it is the user's choice. */
export function WholeText({ path, text }: { path: string; text: string }) {
  const [formatted, setFormatted] = useState(false);
  const [length, setLength] = useState(SHOWN_AT_ONCE);
  const shown = text.slice(0, length);
  return (
    <>
      {IS_MARKDOWN.test(path) && text && (
        <Choice
          label="How to show the text"
          options={[
            [false, "As written"],
            [true, "Formatted"],
          ]}
          value={formatted}
          onChange={setFormatted}
        />
      )}
      {formatted ? <Markdown text={withFrontMatterAsCode(shown)} /> : <Verbatim text={shown} />}
      {shown !== text && (
        <Button onClick={() => setLength(length + SHOWN_AT_ONCE)}>Show more of the note</Button>
      )}
    </>
  );
}

export function Verbatim({ text }: { text: string }) {
  return (
    <p className="verbatim" dir="auto">
      {text}
    </p>
  );
}

function withFrontMatterAsCode(text: string): string {
  return text.replace(/^---\n(\w+:.*?)\n---\n/s, "```yaml\n$1\n```\n");
}
