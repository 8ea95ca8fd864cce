// A chat backend as a team would write it with the AI SDK: messages are stored in one Postgres table,
// and streams are resumable through Redis. It has no sign-in, limits or ledger.
import { randomUUID } from "node:crypto";
import http from "node:http";
import consumers from "node:stream/consumers";
import { parseArgs } from "node:util";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { jsonSchema, stepCountIs, streamText, tool } from "ai";
import pg from "pg";
import { createResumableStreamContext } from "resumable-stream";

const { host, port } = parseArgs({ options: { host: { type: "string" }, port: { type: "string" } } }).values;
const provider = createOpenAICompatible({ name: "rig", baseURL: process.env.RIG_URL });
const resumable = createResumableStreamContext({ waitUntil: null });
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

const currentTime = tool({
  description: "Gives the current date and time.",
  inputSchema: jsonSchema({ type: "object", properties: {} }),
  execute: () => new Date().toISOString(),
});

async function append(chatId, messages) {
  const statement = "INSERT INTO messages (chat_id, message) SELECT $1, value FROM jsonb_array_elements($2)";
  await pool.query(statement, [chatId, JSON.stringify(messages)]);
}

async function load(chatId) {
  const stored = await pool.query("SELECT message FROM messages WHERE chat_id = $1 ORDER BY position", [chatId]);
  return stored.rows.map(({ message }) => message);
}

function keepResumable({ stream }) {
  return resumable.createNewResumableStream(randomUUID(), () => stream);
}

async function respond(request, response) {
  if (request.method === "GET") return response.end("ok");
  const { chatId, text } = await consumers.json(request);
  await append(chatId, [{ role: "user", content: text }]);
  const answer = streamText({
    model: provider.chatModel("paced"),
    messages: await load(chatId),
    tools: { current_time: currentTime },
    stopWhen: stepCountIs(12),
    onFinish: (finished) => append(chatId, finished.response.messages),
  });
  answer.pipeUIMessageStreamToResponse(response, { consumeSseStream: keepResumable });
}

await pool.query(
  "CREATE TABLE messages (chat_id text, position bigserial, message jsonb, PRIMARY KEY (chat_id, position))",
);
http.createServer(respond).listen({ host, port: Number(port) });
