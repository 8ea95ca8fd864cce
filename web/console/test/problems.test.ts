import { ChatError } from "anabranch-client";
import { expect, test } from "vitest";
import { explain } from "../src/lib/problems.ts";

test.each([
  ["`title`: String should have at most 200 characters", "Title should have at most 200 characters."],
  ["`cron`: String should have at least 1 character", "Cron cannot be empty."],
  ["`limits.live_turns`: Input should be greater than 0", "Live turns should be greater than 0."],
  ["`groups.2`: String should match pattern '^[a-z;]+$'", "Groups is not in the form that is allowed."],
  ["`at`: is out of range; `name`: Field required", "At is out of range. Name is needed."],
  ["`timezone`: No such zone.", "Timezone: No such zone."],
  ["`org` goes with `all=true`.", "`org` goes with `all=true`."],
])("the validation message %s is reworded", (message, words) => {
  expect(explain(new ChatError("HTTP", message, { code: "invalid_request", status: 422 }))).toBe(words);
});
