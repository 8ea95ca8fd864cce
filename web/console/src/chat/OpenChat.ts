import { QueryObserver } from "@tanstack/react-query";
import {
  type ChatError,
  type ChatState,
  Conversation,
  type QueuedMessage,
  Store,
  type StoredMessage,
} from "anabranch-client";
import { connection, getAll, send } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { changed, queryClient } from "../lib/queries.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/toast.ts";
import { type Bubble, bubbleOf, lastAgentOf, questionOf } from "./bubbles.ts";
import { queueing } from "./chats.ts";
import { chosenAgent, type TurnChoices } from "./choices.ts";
import { adoptNewDraft, type Question, returnToDraft } from "./drafts.ts";
import { parseChunkExactly } from "./exactJson.ts";

/** The gateway's codes for a question from a page that is behind its chat. */
const BEHIND = ["stale_parent", "chat_busy"];
const PAGE_SIZE = 60;
const RECONNECT_MS = 3000;

type Snapshot = ChatState<Record<string, unknown>>;

export interface OpenChatState {
  loaded: boolean;
  bubbles: Bubble[];
  queued: QueuedMessage[];
  hasOlder: boolean;
  /** The React key of the first bubble. Keys count places, so the focus stays put when a version changes. */
  firstKey: number;
  /** How the live turn is doing. */
  live: "streaming" | "reconnecting" | "lost" | null;
  /** Why it is reconnecting or lost, if there is more to say than that the connection failed. */
  hindrance?: string | undefined;
  /** Why the path cannot be loaded just now. */
  loadFailure?: Error | null;
  /** Why the last question was not taken. `behind` means that it only needs sending again. */
  refusal?: { text: string; behind: boolean } | undefined;
  /** The agent that the user has picked, until a turn starts with it. */
  pickedAgent?: string | undefined;
}

/** Joins the client's `Conversation`, which runs the chat, to the console's drafts, address and queries. */
export class OpenChat extends Store<OpenChatState> {
  readonly conversation: Conversation;
  /** A new chat has none until its first turn starts. */
  id: string | undefined;
  /** The agent of a chat inside another page, such as `support@3`. It gets every turn, and the chat is private. */
  readonly embeddedAgent: string | undefined;
  #seen: Snapshot;
  #stopWatching: (() => void) | undefined;
  #reconnectTimer: ReturnType<typeof setTimeout> | undefined;
  /** Sends the last request again, without the time zone. */
  #withoutZone: (() => unknown) | undefined;
  /** The message that the next load must reach back to, since what follows it has changed. */
  #changedBelow: string | null | undefined;

  constructor(id: string | undefined, embeddedAgent?: string) {
    super({ loaded: !id, bubbles: [], queued: [], hasOlder: false, firstKey: 0, live: null });
    this.id = id;
    this.embeddedAgent = embeddedAgent;
    this.conversation = new Conversation(connection.url, {
      ...connection,
      chatId: id ?? null,
      ifBusy: "reject",
      pageSize: PAGE_SIZE,
      parseChunk: parseChunkExactly,
      onUnsent: (question, refusal) => {
        if (!this.#resendFor(refusal)) returnToDraft(this, questionOf(question));
      },
    });
    this.#seen = this.conversation.snapshot();
    this.conversation.subscribe(() => this.#follow());
  }

  /** The agent that the next question goes to. */
  get agent(): string | null | undefined {
    const { pickedAgent, bubbles } = this.state;
    return pickedAgent ?? lastAgentOf(bubbles) ?? chosenAgent.current;
  }

  /** The agent that an edit goes to: the one that first got the question, unless the user has picked one. */
  agentForEdit(id: string): string | null | undefined {
    const { pickedAgent, bubbles } = this.state;
    const next = bubbles[bubbles.findIndex((bubble) => bubble.id === id) + 1];
    return pickedAgent ?? (next?.kind === "answer" ? next.answer.firstAgent : undefined) ?? this.agent;
  }

  pickAgent(name: string): void {
    this.set({ pickedAgent: name });
  }

  /** Reads the chat now, and again whenever the topic "chats" changes. */
  watch(): void {
    if (!this.id) return;
    this.#stopWatching?.();
    const observer = new QueryObserver(queryClient, {
      queryKey: ["chats", this.id, "path"],
      queryFn: async ({ signal }) => {
        await this.conversation.refresh({ backTo: this.#changedBelow, signal });
        signal.throwIfAborted();
        this.#changedBelow = undefined;
        this.set({ loaded: true });
        return null;
      },
      gcTime: 0,
    });
    this.#stopWatching = observer.subscribe(({ error, failureReason }) => {
      const loadFailure = error ?? failureReason;
      if (loadFailure !== this.state.loadFailure) this.set({ loadFailure });
    });
  }

  /** Stops reading. A live turn goes on, and is found again by `watch`. An unsent question becomes a draft. */
  async close(): Promise<void> {
    this.#stopWatching?.();
    await this.conversation.detach();
  }

  /** Makes a draft of the questions that the gateway has not confirmed, for a page that cannot wait to learn more. */
  saveUnsent(): void {
    for (const each of this.state.queued.toReversed())
      if (!each.turnId) returnToDraft(this, questionOf(each));
    if (!this.#seen.liveAnswer?.turnId) this.conversation.abortRequest();
  }

  ask({ text, attachments }: Question, choices: TurnChoices = {}): void {
    this.#start(choices, (options) => this.conversation.sendMessage(text, { ...options, attachments }));
  }

  queue({ text, attachments }: Question, choices: TurnChoices): void {
    const request = this.conversation.sendMessage(text, { ...choices, attachments, ifBusy: "queue" });
    queueing.add(request);
    void request.then(() => queueing.delete(request));
  }

  /** Allows or denies a call that the turn waits for. Resolves with whether the gateway took that. */
  async decide(callId: string, approve: boolean, reason?: string): Promise<boolean> {
    // A decision is not sent late, when the user may have changed their mind.
    const once = { maxRetries: 0 };
    const { conversation } = this;
    const isTaken = await (approve
      ? conversation.approve(callId, once)
      : conversation.deny(callId, reason, once));
    void changed("chats");
    return isTaken;
  }

  edit(id: string, { text, attachments }: Question, choices: TurnChoices): void {
    this.#start(choices, (options) => this.conversation.edit(id, text, { ...options, attachments }));
  }

  regenerate(id: string, choices: TurnChoices): void {
    this.#start(choices, (options) => this.conversation.regenerate(id, options));
  }

  stop(): void {
    // Only the stream can tell how a started turn has ended.
    if (this.#seen.liveAnswer?.turnId) this.reconnect();
    this.conversation.abortRequest();
  }

  reconnect(): void {
    if (this.state.live === "lost") void this.conversation.retry();
  }

  /** Shows the version that is `step` places from the message `id`. */
  async switchVersion(id: string, step: 1 | -1): Promise<void> {
    const versions = await getAll<StoredMessage>(`/v1/messages/${id}/versions`);
    const wanted = versions[versions.findIndex((version) => version.id === id) + step];
    if (!wanted) return changed("chats");
    await send("POST", `/v1/messages/${wanted.id}/activate`);
    this.#changedBelow = wanted.parent_id;
    await changed("chats");
  }

  async delete(id: string): Promise<void> {
    await send("DELETE", `/v1/messages/${id}`);
    toast("Deleted, with all that followed it.", { label: "Undo", run: () => this.restore(id) });
    await changed("chats");
  }

  /** Brings back a deleted message and shows it. What has taken its place becomes another version. */
  async restore(id: string): Promise<void> {
    await send("POST", `/v1/messages/${id}/restore`);
    await send("POST", `/v1/messages/${id}/activate`).finally(() => changed("chats"));
  }

  #start(chosen: TurnChoices, begin: (choices: TurnChoices) => Promise<void>): void {
    if (this.state.live) return;
    const agent = this.embeddedAgent;
    const choices = agent ? { agent, timezone: chosen.timezone, private: true } : chosen;
    this.#withoutZone = () => begin({ ...choices, timezone: undefined });
    void begin(choices);
  }

  /** A browser may name a zone that the gateway does not know, and that must not stop the chat. */
  #resendFor(refusal: ChatError | null | undefined): (() => unknown) | undefined {
    const isUnknownZone = refusal?.details.status === 422 && refusal.message.includes("timezone");
    return isUnknownZone ? this.#withoutZone : undefined;
  }

  /** Shows the conversation's new state, and tells the rest of the console what has changed. */
  #follow(): void {
    const [before, now] = [this.#seen, this.conversation.snapshot()];
    this.#seen = now;
    const { chatId, error, liveAnswer, messages, status } = now;
    // A decision or a change to the queue has failed, and the chat goes on.
    if (error && error !== before.error && status !== "error") toast(explain(error));
    const resend = this.#resendFor(error);
    if (resend) {
      this.#withoutZone = undefined;
      queueMicrotask(resend);
      return;
    }
    if (chatId && !this.id) this.#adopt(chatId);
    const addedAbove = messages[0] === before.messages[0] ? 0 : messages.indexOf(before.messages[0] as never);
    const isPickUsed = liveAnswer?.firstAgent === this.state.pickedAgent;
    this.set({
      ...viewOf(now),
      firstKey: this.state.firstKey - Math.max(addedAbove, 0),
      pickedAgent: isPickUsed ? undefined : this.state.pickedAgent,
    });

    clearTimeout(this.#reconnectTimer);
    // An answer that has started is always taken up again. A question is not sent late without the user.
    if (liveAnswer?.turnId && error?.transient)
      this.#reconnectTimer = setTimeout(() => this.reconnect(), RECONNECT_MS);

    const hasStarted = liveAnswer?.chatId && !before.liveAnswer?.chatId;
    const hasEnded = before.liveAnswer && !liveAnswer;
    if (hasStarted || hasEnded) void changed("chats");
    // The agent may have written to a note.
    if (hasEnded && before.liveAnswer?.rounds.some(({ tools }) => tools.length)) void changed("notes");
  }

  #adopt(id: string): void {
    adoptNewDraft(this, id);
    this.id = id;
    if (!this.embeddedAgent) replaceAddress(chatAddress(id));
    this.watch();
  }
}

function viewOf({ messages, queued, hasOlder, liveAnswer, reconnecting, ...state }: Snapshot) {
  const error = state.status === "error" ? state.error : null;
  const bubbles = messages.map(bubbleOf);
  if (liveAnswer && messages.at(-1)?.role === "user") bubbles.push({ kind: "answer", answer: liveAnswer });
  const trouble = liveAnswer && (error ?? reconnecting);
  // The bubble of a turn that has failed or was stopped says so itself.
  const refusal = !liveAnswer && error && !error.details.turnId ? error : undefined;
  return {
    bubbles,
    queued,
    hasOlder,
    live: liveAnswer && (error ? "lost" : reconnecting ? "reconnecting" : "streaming"),
    hindrance: trouble && trouble.code !== "NETWORK" ? explain(trouble) : undefined,
    refusal: refusal && { text: explain(refusal), behind: BEHIND.includes(refusal.details.code ?? "") },
  } satisfies Partial<OpenChatState>;
}
