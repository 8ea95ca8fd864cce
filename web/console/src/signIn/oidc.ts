/** OpenID Connect's code flow with PKCE. This file and its library load only where that sign-in is used. */

import { ChatError, type Reply, request } from "anabranch-client";
import { createStore, del, get, keys, set, type UseStore } from "idb-keyval";
import {
  ErrorResponse,
  InMemoryWebStorage,
  type StateStore,
  type User,
  UserManager,
  WebStorageStateStore,
} from "oidc-client-ts";
import { connection } from "../lib/api.ts";
import { queryClient, statusOf } from "../lib/queries.ts";
import { apiKey } from "../lib/session.ts";
import { identityService } from "./service.ts";
import { databaseOf, hasSignedOut, MARK_PREFIX } from "./tokens.ts";

const RENEW_SECONDS_EARLY = 30;
const TIMEOUT_SECONDS = 15;

/** Sends the browser to the identity service, which sends it back to the console. */
export async function startSignIn(): Promise<void> {
  if (!isSecureContext) throw new Error("This sign-in works only if the console is opened with https.");
  const manager = await managerFor();
  await manager
    .signinRedirect({ state: location.hash, prompt: hasSignedOut.current ? "login" : undefined })
    .catch((cause) => Promise.reject(unreachable(cause)));
}

/** Exchanges the code in `address` for tokens, and signs in with them if the gateway accepts them. */
export async function takeReply(address: string): Promise<void> {
  const user = await (await managerFor()).signinRedirectCallback(address).catch((cause) => {
    if (cause instanceof ErrorResponse)
      throw new Error(`The identity service did not sign you in: ${cause.error_description ?? cause.error}`);
    throw new Error("This sign-in could not be completed. Please try again.", { cause });
  });
  const mark = await markOf(user);
  await (await managerFor(mark)).storeUser(user);
  hasSignedOut.put(false);
  history.replaceState(null, "", location.pathname + String(user.state ?? ""));
  apiKey.put(mark);
}

/** The user's access token, renewed if it is about to expire. It is null once the service has ended the session. */
export async function accessToken(mark: string): Promise<string | null> {
  const manager = await managerFor(mark);
  // A refresh token may work only once, so one request of one tab renews it, and the others wait.
  return navigator.locks.request("anabranch.tokens", async () => {
    const user = await manager.getUser();
    if (!user?.refresh_token || (user.expires_in ?? Infinity) > RENEW_SECONDS_EARLY)
      return user?.access_token ?? null;
    try {
      return (await manager.signinSilent())?.access_token ?? null;
    } catch (cause) {
      if (!(cause instanceof ErrorResponse && cause.error === "invalid_grant")) throw unreachable(cause);
      await manager.removeUser();
      return null;
    }
  });
}

/** Without a mark it keeps tokens only in memory, since it is not yet known whose they are. */
async function managerFor(mark?: string): Promise<UserManager> {
  const service = await queryClient.fetchQuery(identityService);
  if (!service) throw new Error("This server no longer has an identity service. Sign in with a key.");
  const { audience, ...client } = service;
  return new UserManager({
    ...client,
    redirect_uri: connection.url,
    // Auth0 gives a JWT only for a named audience. Other services ignore this.
    extraQueryParams: audience ? { audience } : {},
    userStore: mark ? storeOf(mark) : new WebStorageStateStore({ store: new InMemoryWebStorage() }),
    automaticSilentRenew: false,
    requestTimeoutInSeconds: TIMEOUT_SECONDS,
  });
}

const databases = new Map<string, UseStore>();

/** In IndexedDB. Local storage reaches other tabs late, so one could send a refresh token that is used up. */
function storeOf(mark: string): StateStore {
  const database = databases.get(mark) ?? createStore(databaseOf(mark), "tokens");
  databases.set(mark, database);
  const read = async (key: string) => (await get<string>(key, database)) ?? null;
  return {
    get: read,
    set: (key, value) => set(key, value, database),
    async remove(key) {
      const value = await read(key);
      await del(key, database);
      return value;
    },
    getAllKeys: () => keys<string>(database),
  };
}

/** The same for each sign-in of one user, so that their drafts outlast the end of a session. */
async function markOf({ access_token }: User): Promise<string> {
  const withToken = { url: connection.url, headers: { Authorization: `Bearer ${access_token}` } };
  const { org, user_id } = await request<Reply<"Me">>(withToken, { path: "/v1/me" }).catch((cause) => {
    if (statusOf(cause) !== 401) throw cause;
    throw new Error(`You were signed in, but this server does not accept the token. ${cause.message}`);
  });
  const digest = await crypto.subtle.digest(
    "SHA-256",
    new TextEncoder().encode(JSON.stringify([org, user_id])),
  );
  return MARK_PREFIX + btoa(String.fromCharCode(...new Uint8Array(digest, 0, 18)));
}

function unreachable(cause: unknown): ChatError {
  return new ChatError("NETWORK", "The identity service cannot be reached.", { cause });
}
