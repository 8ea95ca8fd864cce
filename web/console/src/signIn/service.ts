import { queryOptions } from "@tanstack/react-query";
import { request } from "anabranch-client";
import { connection } from "../lib/api.ts";

export interface IdentityService {
  authority: string;
  client_id: string;
  scope: string;
  audience: string;
}

/** The deployment's identity service, or null if it has none. It is asked for without a key. */
export const identityService = queryOptions({
  queryKey: ["identity service"],
  queryFn: async () =>
    (await request<{ oidc: IdentityService | null }>({ url: connection.url }, { path: "/sign-in.json" }))
      .oidc,
  staleTime: "static",
  gcTime: Infinity,
});
