import { startGateway } from "../../client/test/gateway.ts";
import { connection } from "../src/lib/api.ts";

/** Starts the stand-in for the gateway, and points the console at it. */
export async function connectGateway(retryDelayMs = 1, maxRetries = 0) {
  const gateway = await startGateway();
  Object.assign(connection, { url: gateway.url, retryDelayMs, maxRetries });
  return gateway;
}
