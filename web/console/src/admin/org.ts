/** The organisation that the admin pages are about. */

import { useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { useAccount } from "../lib/account.ts";
import { get, getAll } from "../lib/api.ts";
import { userValue } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";

export type Org = Reply<"Org">;

/** The operator's choice, which all tabs share. It is empty while they have chosen none. */
export const chosenOrg = userValue("org", "");

export const orgPath = (org: string) => `/v1/orgs/${encodeURIComponent(org)}`;

/** An admin's own organisation, or the one that the operator has chosen. */
export function useOrg(): string {
  const chosen = useValue(chosenOrg);
  return useAccount().org ?? chosen;
}

/** The organisations in the admin's reach: their own, or all of them for the operator. */
export function useOrgs() {
  const { org } = useAccount();
  return useQuery({
    queryKey: ["people", "orgs"],
    queryFn: async ({ signal }) =>
      org ? [await get<Org>(orgPath(org), signal)] : getAll<Org>("/v1/orgs", signal),
  });
}

/** Gives a function that names a user, with their organisation where the page covers several. */
export function useUserName() {
  const pageOrg = useOrg();
  return (user: string, org: string | null) => (org && !pageOrg ? `${user} in ${org}` : user);
}
