export * from "./answer.ts";
export {
  abortTurn,
  download,
  downloadAttachment,
  getTurn,
  listAgents,
  listHeldTurns,
  resumeTurn,
  setFeedback,
  startTurn,
  type TurnConnection,
  undoTurn,
  uploadAttachment,
} from "./api.ts";
export { type Chunk, type ChunkParser, parseChunk } from "./chunks.ts";
export { Conversation } from "./conversation.ts";
export * from "./errors.ts";
export * from "./feed.ts";
export { type Call, type Changing, type Connection, request } from "./http.ts";
export type * from "./options.ts";
export { Store } from "./store.ts";
export * from "./turn.ts";
export type * from "./types.ts";
