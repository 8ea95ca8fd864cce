import { QueryObserver } from "@tanstack/react-query";
import {
  answerText,
  applyChunk,
  ChatError,
  Store,
  type StoredMessage,
  Turn,
  type TurnOptions,
  type TurnStarted,
} from "anabranch-client";
import { connection, getAll, send } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { changed, queryClient } from "../lib/queries.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/toast.ts";
import { type AnswerBubble, AWAITED_ANSWER, type Bubble, bubblesOf, lastAgentOf, leafOf } from "./bubbles.ts";
import { chosenAgent, type TurnChoices } from "./choices.ts";
import { adoptNewDraft, fieldsOf, type Question, returnToDraft } from "./drafts.ts";
import { getNewest, getPage, joined, type PathPage, type Shown } from "./path.ts";

/** The gateway's codes for a question from a page that is behind its chat. */
const BEHIND = ["stale_parent", "chat_busy"];
const RECONNECT_MS = 3000;

export interface OpenChatState extends Shown {
  loaded: boolean;
  /** The React key of the first bubble. Keys count places, so the focus stays put when a version changes. */
  firstKey: number;
  /** How the live turn, whose answer is the last bubble, is doing. */
  live: "streaming" | "reconnecting" | "lost" | null;
  /** Why it is reconnecting or lost, if there is more to say than that the connection failed. */
  hindrance?: string;
  /** Why the path cannot be loaded just now. */
  loadFailure?: Error | null;
  /** Why the last question was not taken. `behind` means that it only needs sending again. */
  refusal?: { text: string; behind: boolean };
  /** The agent that the user has picked, until a turn starts with it. */
  pickedAgent?: string | undefined;
}

interface LiveTurn {
  turn: Turn;
  /** What the user typed. It goes back to the input if nothing comes of it. */
  typed?: Question | undefined;
  /** What to show again if the turn never starts. */
  before?: Bubble[];
  /** Sends the request again without the time zone. */
  withoutZone?: () => Turn;
}

/**
 * The chat on show: its active path, its live turn, and all that the user can do to them.
 * While a turn is live, its stream says what is shown. At all other times a query of the path does.
 */
export class OpenChat extends Store<OpenChatState> {
  /** A new chat has none until its first turn starts. */
  id: string | undefined;
  #live: LiveTurn | undefined;
  #stopWatching: (() => void) | undefined;
  /** The message that the next load must reach back to, since what follows it has changed. */
  #changedBelow: string | null | undefined;

  constructor(id: string | undefined) {
    super({ loaded: !id, bubbles: [], firstKey: 0, olderCursor: null, live: null });
    this.id = id;
  }

  /** The agent that the next question goes to. */
  get agent(): string | null | undefined {
    const { pickedAgent, bubbles } = this.state;
    return pickedAgent ?? lastAgentOf(bubbles) ?? chosenAgent.current;
  }

  /** The agent that an edit goes to: the one that first got the question, unless the user has picked one. */
  agentForEdit(id: string): string | null | undefined {
    const { pickedAgent, bubbles } = this.state;
    const answer = bubbles[this.#above(id).length + 1];
    return pickedAgent ?? (answer?.kind === "answer" ? answer.firstAgent : undefined) ?? this.agent;
  }

  pickAgent(name: string): void {
    this.set({ pickedAgent: name });
  }

  /** Keeps the path up to date, and follows a live turn when it finds one. */
  watch(): void {
    const { id } = this;
    if (!id) return;
    this.#stopWatching?.();
    const observer = new QueryObserver(queryClient, {
      queryKey: ["chats", id, "path"],
      queryFn: ({ signal }) => getNewest(id, this.#changedBelow, signal),
      structuralSharing: false,
      gcTime: 0,
    });
    // What is cached is from before the last turn.
    let shown = observer.getCurrentResult().data;
    this.#stopWatching = observer.subscribe(({ data, error, failureReason }) => {
      const loadFailure = error ?? failureReason;
      if (loadFailure !== this.state.loadFailure) this.set({ loadFailure });
      if (!data || data === shown) return;
      shown = data;
      this.#show(data);
    });
  }

  /** Stops reading. A live turn goes on, and is found again by `watch`. An unsent question becomes a draft. */
  async close(): Promise<void> {
    const live = this.#live;
    this.#unwatch();
    this.#live = undefined;
    if (!live) return;
    // Only the reply to a request that is on its way tells whether the question was stored.
    await live.turn.withdraw();
    live.turn.close();
    if (live.turn.id) void changed("chats");
    else this.#giveBack(live);
  }

  /** Makes a draft of a question that the gateway has not confirmed, for a page that cannot wait to learn more. */
  saveUnsent(): void {
    if (this.#live && !this.#live.turn.id) this.#giveBack(this.#live);
  }

  async loadOlder(): Promise<void> {
    const cursor = this.state.olderCursor;
    if (!this.id || !cursor) return;
    const page = await getPage(this.id, cursor);
    const { bubbles, firstKey, olderCursor } = this.state;
    if (cursor !== olderCursor) return;
    const older = bubblesOf(page.items);
    this.set({
      bubbles: [...older, ...bubbles],
      firstKey: firstKey - older.length,
      olderCursor: page.next_cursor,
    });
  }

  ask(question: Question, choices: TurnChoices = {}): void {
    const { bubbles } = this.state;
    // With the leaf named, the server refuses if the chat has moved on elsewhere.
    const body = { ...choices, ...fieldsOf(question), chat_id: this.id, parent_id: leafOf(bubbles) };
    this.#start("/v1/turns", body, [...bubbles, { kind: "question", ...question }], question);
  }

  edit(id: string, question: Question, choices: TurnChoices): void {
    const path: Bubble[] = [...this.#above(id), { kind: "question", ...question }];
    this.#start(`/v1/messages/${id}/edit`, { ...choices, ...fieldsOf(question) }, path, question);
  }

  regenerate(id: string, choices: TurnChoices): void {
    this.#start(`/v1/messages/${id}/regenerate`, { ...choices }, this.#above(id));
  }

  async stop(): Promise<void> {
    const live = this.#live;
    const last = this.state.bubbles.at(-1);
    if (!live || last?.kind !== "answer") return;
    const keep = answerText(last.answer) !== "";
    if (!keep) this.#giveBack(live);
    if (!live.turn.id) return this.#stopUnstarted(live);
    this.reconnect();
    await live.turn.stop(keep);
  }

  reconnect(): void {
    if (this.#live && this.state.live === "lost") void this.#read(this.#live);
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

  /** Shows a change that was made to an answer, which may be older than the page that is loaded again. */
  amend(id: string, change: (bubble: AnswerBubble) => AnswerBubble): void {
    const amended = (bubble: Bubble) =>
      bubble.id === id && bubble.kind === "answer" ? change(bubble) : bubble;
    this.set({ bubbles: this.state.bubbles.map(amended) });
  }

  #unwatch(): void {
    this.#stopWatching?.();
    this.#stopWatching = undefined;
  }

  #show({ items, next_cursor: olderCursor, live_turn_id: liveId }: PathPage): void {
    // The replay restates what the live turn has stored so far.
    const ended = items.filter((item) => !liveId || item.role === "user" || item.turn_id !== liveId);
    this.#changedBelow = undefined;
    this.set({ loaded: true, ...joined(this.state, { bubbles: bubblesOf(ended), olderCursor }) });
    if (!liveId) return;
    const asked = this.state.bubbles.findLast((bubble) => bubble.kind === "question");
    const typed = asked && { text: asked.text, attachments: asked.attachments };
    this.#begin({ turn: Turn.follow(this.#turnOptions(), liveId), typed }, this.state.bubbles);
  }

  /** Frees the input at once, since the gateway may be down or hung. */
  async #stopUnstarted(live: LiveTurn): Promise<void> {
    this.#live = undefined;
    this.set({ live: null, bubbles: live.before ?? [] });
    this.watch();
    await live.turn.stop(false);
    if (live.turn.id) void changed("chats");
  }

  #start(
    path: string,
    body: TurnChoices & Record<string, unknown>,
    bubbles: Bubble[],
    typed?: Question,
  ): void {
    if (this.#live) return;
    this.set({ refusal: undefined });
    const post = (fields: object) => Turn.start(this.#turnOptions(), path, fields);
    const withoutZone = () => post({ ...body, timezone: undefined });
    this.#begin({ turn: post(body), typed, before: this.state.bubbles, withoutZone }, bubbles);
  }

  #begin(live: LiveTurn, path: Bubble[]): void {
    this.#unwatch();
    this.#live = live;
    this.set({ bubbles: [...path, AWAITED_ANSWER], loadFailure: null });
    void this.#read(live);
  }

  async #read(live: LiveTurn): Promise<void> {
    this.set({ live: "streaming" });
    const last = this.state.bubbles.at(-1);
    let { answer, firstAgent } = last?.kind === "answer" ? last : AWAITED_ANSWER;
    try {
      for await (const chunk of live.turn.events()) {
        if (this.#live !== live) return;
        answer = applyChunk(answer, chunk);
        firstAgent ??= answer.agent;
        this.setBatched({
          live: "streaming",
          bubbles: this.state.bubbles.with(-1, { kind: "answer", answer, firstAgent }),
        });
        if (chunk.type === "turn_started") this.#started(chunk);
      }
    } catch (cause) {
      if (this.#live !== live) return;
      const error = ChatError.from(cause);
      // An answer that has started is always taken up again. A question is not sent late without the user.
      if (error.transient && live.turn.id)
        setTimeout(() => this.#live === live && this.reconnect(), RECONNECT_MS);
      if (error.transient || live.turn.id) return this.#hindered("lost", error);
      // A browser may name a zone that the gateway does not know, and that must not stop the chat.
      if (live.withoutZone && error.details.status === 422 && error.message.includes("timezone")) {
        return this.#read(Object.assign(live, { turn: live.withoutZone(), withoutZone: undefined }));
      }
      this.#giveBack(live);
      const refusal = { text: explain(error), behind: BEHIND.includes(error.details.code ?? "") };
      this.set({ refusal, bubbles: live.before ?? [] });
    }
    this.#live = undefined;
    this.set({ live: null });
    void changed("chats");
    // The agent may have written to a note.
    if (answer.rounds.some((round) => round.tools.length)) void changed("notes");
    this.watch();
  }

  #hindered(live: "reconnecting" | "lost", error: ChatError): void {
    this.set({ live, hindrance: error.code === "NETWORK" ? undefined : explain(error) });
  }

  #started({ chat_id: chatId, agent }: TurnStarted): void {
    if (agent === this.state.pickedAgent) this.set({ pickedAgent: undefined });
    if (!this.id) {
      this.id = chatId;
      adoptNewDraft(chatId);
      replaceAddress(chatAddress(chatId));
    }
    void changed("chats");
  }

  #giveBack(live: LiveTurn): void {
    if (live.typed) returnToDraft(this, live.typed);
    live.typed = undefined;
  }

  #above(id: string): Bubble[] {
    const { bubbles } = this.state;
    return bubbles.slice(
      0,
      bubbles.findIndex((bubble) => bubble.id === id),
    );
  }

  #turnOptions(): TurnOptions {
    return { ...connection, onConnectionLost: (error) => this.#hindered("reconnecting", error) };
  }
}
