// Drives the real Node clients for the tests. Each line of stdin is a request, and they run side by side.
// A request gets a line of stdout with its text whenever that grows, and one with its outcome.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import OpenAI from "openai";

const agents = new Map();
const openai = ({ url, token }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: token, maxRetries: 0 });

// Each reads one answer, and calls `onText` with each piece of text and a function that stops the answer.
const apis = {
  async chat(request, onText) {
    const stream = openai(request).chat.completions.stream(request.body);
    stream.on("content", (text) => onText(text, () => stream.abort()));
    return stream.finalChatCompletion();
  },
  async responses(request, onText) {
    const stream = openai(request).responses.stream(request.body);
    stream.on("response.output_text.delta", ({ delta }) => onText(delta, () => stream.abort()));
    return stream.finalResponse();
  },
  // `HttpAgent` passes every event through the protocol's verifier.
  async agUi({ url, token, body: { thread, keep, add = [], ...options } }, onText) {
    if (!agents.has(token + thread)) {
      const headers = { Authorization: `Bearer ${token}` };
      agents.set(token + thread, new HttpAgent({ url: `${url}/api/ag-ui`, headers, threadId: thread }));
    }
    const agent = agents.get(token + thread);
    agent.setMessages([...agent.messages.slice(0, keep), ...add]);
    const events = [];
    await agent.runAgent(options, {
      onEvent: ({ event }) => void events.push(event),
      onTextMessageContentEvent: ({ event }) => onText(event.delta, () => agent.abortRun()),
    });
    return { events, messages: agent.messages };
  },
};

async function serve(request) {
  const outcome = { id: request.id, text: "", final: null, error: null };
  const onText = (text, stop) => {
    outcome.text += text;
    console.log(JSON.stringify({ id: request.id, text: outcome.text }));
    if (request.stop) stop();
  };
  try {
    outcome.final = await apis[request.api](request, onText);
  } catch (error) {
    outcome.error = error.code ?? error.message;
  }
  console.log(JSON.stringify(outcome));
}

for await (const line of createInterface({ input: process.stdin })) serve(JSON.parse(line));
process.exit();
