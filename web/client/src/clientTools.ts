/** Runs the page's tools for a turn that waits for their results. */

import { getTurn, resumeTurn, type TurnConnection } from "./api.ts";
import { ChatError } from "./errors.ts";
import type { ClientTool } from "./options.ts";
import type { Decision, OpenCall } from "./types.ts";

export function toolResult(id: string, value: unknown, isError = false): Decision {
  return { id, result: typeof value === "string" ? value : JSON.stringify(value ?? null), is_error: isError };
}

/** The tool that answers this call with no help from the page, if there is one. */
export function toolFor(call: OpenCall, tools: ClientTool[] = []): ClientTool | undefined {
  return tools.find((tool) => call.needs === "result" && tool.name === call.name && tool.run);
}

export class ToolRunner {
  /** Results that the server has not confirmed. They are sent again, and their tools do not run again. */
  readonly #unsent = new Map<string, Decision>();
  #last: Promise<unknown> = Promise.resolve();

  /** Answers those of the turn's open calls that have a tool, one by one, for as long as `isWanted`. */
  answer(
    connection: TurnConnection & { tools?: ClientTool[] },
    turnId: string,
    isWanted: () => boolean,
  ): Promise<void> {
    const answered = this.#last.then(async () => {
      // A replay tells of calls that were settled long ago, so only the server knows which are open.
      for (const call of (await getTurn(connection, turnId)).calls ?? []) {
        const tool = toolFor(call, connection.tools);
        if (!tool || !isWanted()) continue;
        const result = this.#unsent.get(call.id) ?? (await run(tool, call));
        this.#unsent.set(call.id, result);
        await resumeTurn(connection, turnId, [result]).catch(unlessSettledElsewhere);
        this.#unsent.delete(call.id);
      }
    });
    this.#last = Promise.allSettled([answered]);
    return answered;
  }
}

async function run(tool: ClientTool, call: OpenCall): Promise<Decision> {
  try {
    return toolResult(call.id, await tool.run?.(call.arguments, call));
  } catch (cause) {
    return toolResult(call.id, ChatError.from(cause).message, true);
  }
}

/** Another tab was quicker, or the turn has ended. Its stream tells which. */
function unlessSettledElsewhere(error: unknown): void {
  if (ChatError.from(error).details.status !== 409) throw error;
}
