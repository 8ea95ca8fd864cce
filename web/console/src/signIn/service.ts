import { queryOptions } from "@tanstack/react-query";
import { type Reply, request } from "anabranch-client";
import { connection } from "../lib/api.ts";

export type IdentityService = Reply<"IdentityService">;

/** The deployment's identity service, or null if it has none. It is asked for without a key. */
export const identityService = queryOptions({
  queryKey: ["identity service"],
  queryFn: async () =>
    (await request<Reply<"SignInOptions">>({ url: connection.url }, { path: "/sign-in.json" })).oidc,
  staleTime: "static",
  gcTime: Infinity,
});
