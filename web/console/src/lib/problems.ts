import { ChatError } from "anabranch-client";

export const KEY_REFUSED = "This key is not accepted. Check that it is whole, or ask for a new one.";

/** By the gateway's code, for messages that it words for a program's author. */
const PLAIN_WORDS: Record<string, string> = {
  unauthorized: KEY_REFUSED,
  token_expired: "This key has expired. Ask for a new one.",
  user_disabled: "Your account is disabled. Ask an admin of your organisation.",
  chat_busy: "An answer is still being written in this chat. Wait for it, or stop it.",
  already_decided: "This was decided elsewhere in the meantime.",
  not_waiting: "This no longer waits for a decision.",
  audience_not_allowed: "Here a chat can be shared only with people who are signed in.",
  empty_file: "This file is empty.",
  invalid_cursor: "This list has changed. Reload the page.",
  invalid_path: "This name cannot be used for a note. Rename the file.",
  unsupported_type: "Files of this type cannot be read. Save it as PDF, Word or text.",
};

/** Pydantic's wordings, and what follows the field's name in their place. */
const FIELD_PROBLEMS: [RegExp, string][] = [
  [/^Field required$/, "is needed"],
  [/^\w+ should have at least 1 (character|item)\b.*/, "cannot be empty"],
  [/^String should match pattern.*/, "is not in the form that is allowed"],
  [/^(?:String|Input|List|Dictionary|Value) (should .*?)(?: after validation.*|, unable to .*)?$/, "$1"],
];

/** Rewords one problem of a validation message, which has the form "`path.to.field`: problem". */
function aboutField(text: string): string {
  const [, path, problem] = /^`([^`]+)`: (.*?)\.?$/s.exec(text) ?? [];
  if (!path || !problem) return text;
  const field = (path.split(".").findLast((part) => !/^\d+$/.test(part)) ?? path).replaceAll("_", " ");
  const plain = FIELD_PROBLEMS.reduce((words, [raw, better]) => words.replace(raw, better), problem);
  const joint = /^(is|are|has|must|may|should|cannot) /.test(plain) ? " " : ": ";
  return `${field.charAt(0).toUpperCase()}${field.slice(1)}${joint}${plain}.`;
}

/** What went wrong, in words for the person at the screen. */
export function explain(cause: unknown): string {
  const { code, message, details } = ChatError.from(cause);
  if (code === "TIMEOUT") return "The server is not answering.";
  if (code === "PARSE") return "The server's reply could not be read.";
  // A status without a code is a proxy's.
  if (code === "HTTP" && !details.code && (details.status ?? 0) >= 500)
    return "The server cannot be reached.";
  if (details.code === "invalid_request")
    return message
      .split(/; (?=`)/)
      .map(aboutField)
      .join(" ");
  return PLAIN_WORDS[details.code ?? ""] ?? message;
}
