/** The gateway's routes that are no stream. Those that are harmless to repeat are tried again. */

import {
  Attempt,
  type Call,
  type Changing,
  type Connection,
  current,
  newId,
  request,
  requestWithRetries,
} from "./http.ts";
import type { Agent, Decision, Feedback, HeldTurn, Reply, TurnState, Undone } from "./types.ts";

export interface TurnConnection extends Connection {
  /** The user's tokens for MCP servers, by server. They go with each start and each resume of a turn. */
  credentials?: Changing<Record<string, string>> | undefined;
}

export async function listAgents(connection: Connection): Promise<Agent[]> {
  return (await requestWithRetries<Reply<"AgentInfoPage">>(connection, { path: "/v1/agents" })).items;
}

/** The questions that are queued behind a chat's live turn, the next to start first. */
export async function listHeldTurns(
  connection: Connection,
  chatId: string,
  signal?: AbortSignal,
): Promise<HeldTurn[]> {
  const path = `/v1/chats/${encodeURIComponent(chatId)}/held-turns`;
  return (await requestWithRetries<Reply<"HeldTurnPage">>(connection, { path }, signal)).items;
}

/** Starts a turn without a stream. With `wait`, answers once it has ended or waits, or after so many seconds. */
export async function startTurn(
  connection: TurnConnection,
  body: { wait?: number; [field: string]: unknown },
): Promise<TurnState> {
  const call = {
    method: "POST",
    path: "/v1/turns",
    body: { ...body, stream: false },
    headers: { "Idempotency-Key": newId() },
    waitSeconds: body.wait,
  };
  return requestWithRetries(connection, await withCredentials(connection, call));
}

export function getTurn(connection: Connection, id: string, wait?: number): Promise<TurnState> {
  const path = `${turnPath(id)}${wait ? `?wait=${wait}` : ""}`;
  return requestWithRetries(connection, { path, waitSeconds: wait });
}

/** Settles some of the calls that a turn waits for. It goes on once all are settled. */
export async function resumeTurn(
  connection: TurnConnection,
  id: string,
  calls: Decision[],
): Promise<TurnState> {
  const call = { method: "POST", path: `${turnPath(id)}/resume`, body: { calls } };
  return requestWithRetries(connection, await withCredentials(connection, call));
}

/** With `keep` the model remembers the partial answer. */
export function abortTurn(connection: Connection, id: string, keep = false): Promise<TurnState> {
  return requestWithRetries(connection, { method: "POST", path: `${turnPath(id)}/abort`, body: { keep } });
}

/** Restores the notes that a turn has changed. */
export function undoTurn(connection: Connection, id: string): Promise<Undone> {
  // A repeat would report that nothing was restored.
  return request(connection, { method: "POST", path: `${turnPath(id)}/undo` });
}

/** Rates one of the model's messages. Null takes the rating back. */
export async function setFeedback(
  connection: Connection,
  messageId: string,
  feedback: Feedback | null,
): Promise<void> {
  const path = `/v1/messages/${encodeURIComponent(messageId)}/feedback`;
  await requestWithRetries(
    connection,
    feedback ? { method: "PUT", path, body: feedback } : { method: "DELETE", path },
  );
}

/** Stores a file for a question. `unread` names the parts of a document that could not be read. */
export function uploadAttachment(
  connection: Connection,
  file: File,
  signal?: AbortSignal,
): Promise<Reply<"StoredAttachment">> {
  const path = `/v1/attachments?name=${encodeURIComponent(file.name)}`;
  // The gateway reads a document before it answers, for up to a minute.
  return request(connection, { method: "POST", path, body: file, waitSeconds: 60 }, signal);
}

export function downloadAttachment(connection: Connection, id: string, signal?: AbortSignal): Promise<Blob> {
  return download(connection, `/v1/attachments/${encodeURIComponent(id)}`, signal);
}

/** Gets a body as it is, such as an export's ZIP or a report's CSV. */
export async function download(connection: Connection, path: string, signal?: AbortSignal): Promise<Blob> {
  const attempt = new Attempt(connection, signal);
  const response = await attempt.send({ path });
  const reader = response.body?.getReader();
  const pieces: BlobPart[] = [];
  // Piece by piece, since the deadline is for a silence and not for the whole file.
  while (reader) {
    const { done, value } = await attempt.wait(reader.read());
    if (done) break;
    pieces.push(value);
  }
  return new Blob(pieces, { type: response.headers.get("Content-Type") ?? "" });
}

export async function withCredentials(connection: TurnConnection, call: Call): Promise<Call> {
  const credentials = await current(connection.credentials);
  return credentials ? { ...call, body: { ...(call.body as object), credentials } } : call;
}

function turnPath(id: string): string {
  return `/v1/turns/${encodeURIComponent(id)}`;
}
