// Drives real AI SDK chats for the tests. Each line of stdin is a command, and gets a line of stdout.
import { createInterface } from "node:readline";
import * as ai7 from "ai";
import * as ai6 from "ai6";

const pages = new Map();

// What a framework's useChat gives the SDK to keep its messages in.
const stateOf = (messages) => ({
  status: "ready",
  error: undefined,
  messages,
  pushMessage(message) {
    this.messages = [...this.messages, structuredClone(message)];
  },
  popMessage() {
    this.messages = this.messages.slice(0, -1);
  },
  replaceMessage(index, message) {
    this.messages = this.messages.with(index, structuredClone(message));
  },
  snapshot: (value) => structuredClone(value),
});

// A fetch whose response can be made to fail with Chromium's words, after which the SDK keeps its state.
const fetchFor = (page) => async (url, options) => {
  const response = await fetch(new URL(url, page.url), options);
  if (!response.body) return response;
  const wire = new TransformStream({
    start(controller) {
      page.cut = () => controller.error(new TypeError("network error"));
    },
  });
  return new Response(response.body.pipeThrough(wire), response);
};

const commands = {
  async open(page, { version, url, token, id, messages, body, example, load, outputs = {} }) {
    const ai = { 6: ai6, 7: ai7 }[version];
    Object.assign(page, { url, token, errors: [], ranTools: [], finishReason: null });
    if (load) {
      const headers = { Authorization: `Bearer ${token}` };
      const response = await fetch(`${url}/api/ai-sdk/${encodeURIComponent(id)}/messages`, { headers });
      try {
        const stored = await response.json();
        // The SDK refuses an empty list.
        messages = stored.length === 0 ? [] : await ai.validateUIMessages({ messages: stored });
      } catch (error) {
        page.errors.push(error.message);
      }
    }
    page.example = example && (await import(example));
    const transport =
      page.example?.transportFor(url, token) ??
      new ai.DefaultChatTransport({
        api: "/api/ai-sdk",
        headers: { Authorization: `Bearer ${token}` },
        body,
        fetch: fetchFor(page),
      });
    page.chat = new (class extends ai.AbstractChat {})({
      id,
      transport,
      state: stateOf(messages),
      onError: (error) => page.errors.push(error.message),
      onToolCall: ({ toolCall: { toolName: tool, toolCallId } }) => {
        page.ranTools.push(tool);
        if (tool in outputs) void page.chat.addToolOutput({ tool, toolCallId, output: outputs[tool] });
      },
      onFinish: ({ finishReason }) => {
        page.finishReason = finishReason ?? null;
      },
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
    });
  },
  begin(page, { method, argument }) {
    page.busy = page.chat[method](argument ?? undefined).catch((error) => page.errors.push(error.message));
  },
  settle: (page) => page.busy,
  stop: (page) => page.chat.stop(),
  cut: (page) => page.cut(),
  move: (page, { url }) => Object.assign(page, { url }),
  stopAsTheDocsDo: (page) => page.example.stopTurn(page.url, page.token, page.chat.lastMessage),
  look() {},
};

for await (const line of createInterface({ input: process.stdin })) {
  const { page: name, command, ...details } = JSON.parse(line);
  if (!pages.has(name)) pages.set(name, {});
  const page = pages.get(name);
  await commands[command](page, details);
  const { chat, errors, ranTools, finishReason } = page;
  console.log(JSON.stringify({ messages: chat.messages, status: chat.status, errors, ranTools, finishReason }));
}
process.exit();
