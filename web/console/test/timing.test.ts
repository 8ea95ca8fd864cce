import { expect, test } from "vitest";
import { cronOrAt, inWords, timingOf } from "../src/schedules/timing.ts";

test.each([
  ["5 9 * * *", "Every day at 09:05"],
  ["0 17 * * 1-5", "Monday to Friday at 17:00"],
  ["30 0 * * 0", "Every Sunday at 00:30"],
  ["*/5 9 1 * *", "Cron */5 9 1 * *"],
])("the form words %s, and gives it back", (cron, words) => {
  const timing = timingOf({ cron, at: null, timezone: "UTC" });
  expect([inWords(timing), cronOrAt(timing)]).toEqual([words, { cron }]);
});

test("a single run is shown in the schedule's own time zone", () => {
  const timing = timingOf({ cron: null, at: "2030-01-01T23:30:00Z", timezone: "Asia/Tokyo" });
  expect(cronOrAt(timing)).toEqual({ at: "2030-01-02T08:30" });
});
