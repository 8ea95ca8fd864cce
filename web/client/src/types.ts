/** What the gateway sends and takes. `schema.ts` is generated from its /openapi.json, by `make web-types`. */

import type { components } from "./schema.ts";

type Schemas = components["schemas"];

/** The schemas mark a field with a default as optional, but the gateway always sends it. */
type Complete<T> = T extends object ? { [Field in keyof T]-?: Complete<T[Field]> } : T;

/** What the gateway sends, by the name of its schema. */
export type Reply<Name extends keyof Schemas> = Complete<Schemas[Name]>;

/** What the gateway takes, by the name of its schema. */
export type Body<Name extends keyof Schemas> = Schemas[Name];

export type Agent = Reply<"AgentInfo">;
export type Attachment = Reply<"AttachmentView">;
/** `start` and `end` count code points of the answer, so slice `[...answer]`. */
export type Citation = Reply<"Citation">;
export type Compaction = Omit<Reply<"MemoryCompactedEvent">, "type">;
/** What settles an open call. */
export type Decision = Body<"CallDecision">;
export type Failure = Omit<Reply<"Failure">, "setting">;
export type Feedback = Body<"FeedbackPut">;
/** A question that the gateway holds behind a chat's live turn. */
export type HeldTurn = Reply<"HeldTurn">;
export type Memory = Reply<"MemoryUse">;
/** A call that a turn waits for. */
export type OpenCall = Reply<"WaitingCall">;
export type Source = Reply<"Source">;
export type TurnResult = Reply<"TurnResult">;
export type TurnStarted = Reply<"TurnStartedEvent">;
export type TurnState = Reply<"TurnState">;
/** `memories` is left out unless the turn had made or forgotten one. */
export type Undone = Omit<Reply<"TurnUndone">, "memories"> & Pick<Body<"TurnUndone">, "memories">;
export type Usage = Reply<"Usage">;

export type ToolResult = Omit<Reply<"ToolCallResultEvent">, "type" | "id" | "name" | "turn_id">;

/** A call's events have a `turn_id` only if it is a call to a sub-agent. */
type CallEvent<Event> = Event extends { type: `tool_call_${string}` }
  ? Omit<Event, "turn_id"> & { turn_id?: string }
  : Event;

export type TurnEvent = CallEvent<Reply<"Event">>;

/** Its schema leaves `metadata` open, so the fields that are read here are named. */
export type StoredMessage = Reply<"MessageView"> & {
  metadata: {
    custom_data?: Record<string, unknown> | null;
    token_usage?: Usage;
    finish_reason?: string | null;
    is_error?: boolean;
    was_run?: boolean;
    child_turns?: Record<string, string>;
    compaction?: Compaction;
    messages_left_out?: number;
    performance?: { response_time_ms?: number };
  };
};

/** A page of a chat's active path. */
export type PathPage = Omit<Reply<"PathPage">, "items"> & { items: StoredMessage[] };
