import {
  answerText,
  applyChunk,
  ChatError,
  type Compaction,
  NO_ANSWER_YET,
  Store,
  type StoredMessage,
  Turn,
  type TurnOptions,
} from "anabranch-client";
import { connection, get, getItems, type Page, send, withQuery } from "../lib/api.ts";
import { chatChanges } from "../lib/changes.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/Toasts.tsx";
import { AWAITED_ANSWER, type Bubble, bubblesOf, leafOf } from "./bubbles.ts";
import type { Chat } from "./chats.ts";
import { adoptNewDraft, returnToDraft } from "./drafts.ts";

const PAGE_SIZE = 60;

export interface OpenChatState {
  chat?: Chat;
  loaded: boolean;
  bubbles: Bubble[];
  /** The React key of the first bubble. Keys count places, so the focus stays put when a version changes. */
  firstKey: number;
  olderCursor: string | null;
  /** How the live turn, whose answer is the last bubble, is doing. */
  live: "streaming" | "reconnecting" | "lost" | null;
  /** Why it is reconnecting or lost, if there is more to say than that the connection failed. */
  hindrance?: string;
  /** What this page has seen summarised, by turn id. */
  compactions: Record<string, Compaction>;
  problem?: string;
}

interface LiveTurn {
  turn: Turn;
  /** What the user typed. It goes back to the input if nothing comes of it. */
  typed?: string;
  /** What to show again if the turn never starts. */
  before?: Bubble[];
}

/** The chat on show: its active path, its live turn, and all that the user can do to them. */
export class OpenChat extends Store<OpenChatState> {
  /** A new chat has none until its first turn starts. */
  id: string | undefined;
  #live: LiveTurn | undefined;
  /** Rises whenever the path is about to change, so that a page asked for earlier is dropped. */
  #epoch = 0;

  constructor(id: string | undefined) {
    super({ loaded: !id, bubbles: [], firstKey: 0, olderCursor: null, live: null, compactions: {} });
    this.id = id;
  }

  /** Loads the newest page, and follows the live turn if there is one. */
  async refresh(): Promise<void> {
    if (!this.id) return;
    const epoch = ++this.#epoch;
    try {
      const [chat, page] = await Promise.all([
        get<Chat>(`/v1/chats/${this.id}`),
        get<Page<StoredMessage> & { live_turn_id: string | null }>(this.#pagePath()),
      ]);
      if (epoch !== this.#epoch) return;
      const liveId = page.live_turn_id;
      // The replay restates what the live turn has stored so far.
      const ended = page.items.filter((item) => !liveId || item.role === "user" || item.turn_id !== liveId);
      this.set({ chat, loaded: true, ...this.#joined(bubblesOf(ended), page.next_cursor) });
      if (!liveId) return;
      const typed = ended.find((item) => item.turn_id === liveId)?.content;
      this.#begin({ turn: Turn.follow(this.#turnOptions(), liveId), typed }, this.state.bubbles);
    } catch (cause) {
      if (epoch === this.#epoch) this.set({ problem: ChatError.from(cause).message });
    }
  }

  /** Stops reading. A live turn goes on, and is found again by `refresh`. An unsent question becomes a draft. */
  async close(): Promise<void> {
    const live = this.#live;
    this.#epoch++;
    this.#live = undefined;
    if (!live) return;
    // Only the reply to a request that is on its way tells whether the question was stored.
    await live.turn.withdraw();
    live.turn.close();
    if (live.turn.id) chatChanges.announce();
    else this.#giveBack(live);
  }

  async loadOlder(): Promise<void> {
    const cursor = this.state.olderCursor;
    if (!cursor) return;
    const page = await get<Page<StoredMessage>>(withQuery(this.#pagePath(), { cursor }));
    const { bubbles, firstKey, olderCursor } = this.state;
    if (cursor !== olderCursor) return;
    const older = bubblesOf(page.items);
    this.set({
      bubbles: [...older, ...bubbles],
      firstKey: firstKey - older.length,
      olderCursor: page.next_cursor,
    });
  }

  ask(text: string, model?: string): void {
    const { bubbles } = this.state;
    // With the leaf named, the server refuses if another tab has moved the chat on.
    const body = { message: text, model, chat_id: this.id, parent_id: leafOf(bubbles) };
    this.#start("/v1/turns", body, [...bubbles, { kind: "question", text }], text);
  }

  edit(id: string, text: string, model?: string): void {
    const path: Bubble[] = [...this.#above(id), { kind: "question", text }];
    this.#start(`/v1/messages/${id}/edit`, { message: text, model }, path, text);
  }

  regenerate(id: string, model?: string): void {
    this.#start(`/v1/messages/${id}/regenerate`, { model }, this.#above(id));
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
    const { items } = await getItems<StoredMessage>(`/v1/messages/${id}/versions`, Infinity);
    const wanted = items[items.findIndex((version) => version.id === id) + step];
    if (wanted) await this.#change("POST", `/v1/messages/${wanted.id}/activate`);
  }

  async delete(id: string): Promise<void> {
    await this.#change("DELETE", `/v1/messages/${id}`);
    const undo = async () => {
      await send("POST", `/v1/messages/${id}/restore`);
      await this.#change("POST", `/v1/messages/${id}/activate`);
    };
    toast({ text: "Deleted, with all that followed it.", undo });
  }

  async rename(title: string): Promise<void> {
    this.set({ chat: await send<Chat>("PATCH", `/v1/chats/${this.id}`, { title }) });
    chatChanges.announce();
  }

  /** Frees the input at once, since the gateway may be down or hung. */
  async #stopUnstarted(live: LiveTurn): Promise<void> {
    const epoch = this.#epoch;
    this.#live = undefined;
    this.set({ live: null, bubbles: live.before ?? [] });
    await live.turn.stop(false);
    if (!live.turn.id) return;
    chatChanges.announce();
    if (epoch === this.#epoch) await this.refresh();
  }

  async #change(method: "POST" | "DELETE", path: string): Promise<void> {
    await send(method, path);
    if (!this.#live) await this.refresh();
  }

  #start(path: string, body: object, bubbles: Bubble[], typed?: string): void {
    if (this.#live) return;
    this.set({ problem: undefined });
    this.#begin(
      { turn: Turn.start(this.#turnOptions(), path, body), typed, before: this.state.bubbles },
      bubbles,
    );
  }

  #begin(live: LiveTurn, path: Bubble[]): void {
    this.#epoch++;
    this.#live = live;
    this.set({ bubbles: [...path, AWAITED_ANSWER] });
    void this.#read(live);
  }

  async #read(live: LiveTurn): Promise<void> {
    this.set({ live: "streaming" });
    const last = this.state.bubbles.at(-1);
    let answer = last?.kind === "answer" ? last.answer : NO_ANSWER_YET;
    try {
      for await (const chunk of live.turn.events()) {
        if (this.#live !== live) return;
        answer = applyChunk(answer, chunk);
        this.setBatched({
          live: "streaming",
          bubbles: this.state.bubbles.with(-1, { kind: "answer", answer }),
        });
        if (chunk.type === "turn_started") this.#started(chunk.chat_id);
        if (chunk.type === "memory_compacted") {
          this.set({ compactions: { ...this.state.compactions, [live.turn.id as string]: chunk } });
        }
      }
    } catch (cause) {
      if (this.#live !== live) return;
      const error = ChatError.from(cause);
      if (error.transient || live.turn.id) return this.#hindered("lost", error);
      this.#giveBack(live);
      this.set({ problem: error.message, bubbles: live.before ?? [] });
    }
    this.#live = undefined;
    this.set({ live: null });
    chatChanges.announce();
    await this.refresh();
  }

  #hindered(live: "reconnecting" | "lost", error: ChatError): void {
    this.set({ live, hindrance: error.code === "NETWORK" ? undefined : error.message });
  }

  #started(chatId: string): void {
    if (!this.id) {
      this.id = chatId;
      adoptNewDraft(chatId);
      replaceAddress(chatAddress(chatId));
    }
    chatChanges.announce();
  }

  #giveBack(live: LiveTurn): void {
    if (live.typed) returnToDraft(this, live.typed);
    live.typed = undefined;
  }

  /** The newest page, behind the older bubbles on show if it follows on from them. */
  #joined(newest: Bubble[], cursor: string | null): Pick<OpenChatState, "bubbles" | "olderCursor"> {
    const { bubbles, olderCursor } = this.state;
    const overlap = bubbles.findIndex((bubble) => bubble.id && bubble.id === newest[0]?.id);
    if (overlap < 0) return { bubbles: newest, olderCursor: cursor };
    return { bubbles: [...bubbles.slice(0, overlap), ...newest], olderCursor };
  }

  #above(id: string): Bubble[] {
    const { bubbles } = this.state;
    return bubbles.slice(
      0,
      bubbles.findIndex((bubble) => bubble.id === id),
    );
  }

  #pagePath(): string {
    return `/v1/chats/${this.id}/messages?limit=${PAGE_SIZE}`;
  }

  #turnOptions(): TurnOptions {
    return { ...connection, onConnectionLost: (error) => this.#hindered("reconnecting", error) };
  }
}
