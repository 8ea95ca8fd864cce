// The floor: a route that streams an answer with the AI SDK and makes it resumable through Redis.
// It checks no one and stores no chat, so the client sends the history.
import cluster from "node:cluster";
import { randomUUID } from "node:crypto";
import http from "node:http";
import consumers from "node:stream/consumers";
import { parseArgs } from "node:util";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { streamText } from "ai";
import { createResumableStreamContext } from "resumable-stream";

const text = { type: "string" };
const { host, port, workers } = parseArgs({ options: { host: text, port: text, workers: text } }).values;

function serve() {
  const provider = createOpenAICompatible({ name: "rig", baseURL: process.env.RIG_URL });
  const resumable = createResumableStreamContext({ waitUntil: null });
  const keepResumable = ({ stream }) => resumable.createNewResumableStream(randomUUID(), () => stream);

  const server = http.createServer(async (request, response) => {
    if (request.method === "GET") return response.end("ok");
    const body = await consumers.json(request);
    const answer = streamText({ model: provider.chatModel(body.model), messages: body.messages });
    answer.pipeUIMessageStreamToResponse(response, { consumeSseStream: keepResumable });
  });
  server.listen({ host, port: Number(port) });
}

if (cluster.isPrimary && Number(workers) > 1) {
  for (let started = 0; started < Number(workers); started++) cluster.fork();
} else {
  serve();
}
