/** A user as an admin sees them, and what can be done to one. */

import type { Body, Reply } from "anabranch-client";
import { send, withQuery } from "../../lib/api.ts";
import { changed, useList } from "../../lib/queries.ts";
import { useSettled } from "../../lib/useSettled.ts";
import { useOrg } from "../org.ts";

export type Member = Reply<"Member">;
/** The same name in two organisations is two users. */
export type UserId = Pick<Member, "id" | "org">;

export const keyOf = ({ id, org }: UserId) => JSON.stringify([org, id]);

export const userPath = ({ id, org }: UserId, rest = "") =>
  withQuery(`/v1/users/${encodeURIComponent(id)}${rest}`, { org });

/** The page's users whose names contain `search`. */
export function useUsers(search: string) {
  const path = withQuery("/v1/users", { org: useOrg(), q: useSettled(search.trim()) });
  return useList<Member>("people", path);
}

export async function changeUser(user: UserId, change: Body<"UserChange">): Promise<Member> {
  const member = await send<Member>("PATCH", userPath(user), change);
  await changed("people");
  return member;
}
