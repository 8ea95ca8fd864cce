// @vitest-environment jsdom

import { afterEach, expect, test, vi } from "vitest";
import { apiKey } from "../src/lib/key.ts";
import { takeKeyFromAddress } from "../src/shell/signInLink.ts";
import { connectGateway } from "./gateway.ts";

afterEach(() => vi.unstubAllGlobals());

test.each([
  { status: 200, agrees: false, asked: 1, key: "old" },
  { status: 200, agrees: true, asked: 1, key: "new" },
  { status: 503, agrees: false, asked: 1, key: "old" },
  { status: 401, agrees: false, asked: 0, key: "new" },
])(
  "a stored key that gets $status, with consent $agrees, leaves the $key key",
  async ({ status, agrees, asked, key }) => {
    const gateway = await connectGateway();
    const [confirm, reload] = [vi.fn(() => agrees), vi.fn()];
    vi.stubGlobal("confirm", confirm);
    vi.stubGlobal("location", { hash: "#key=new", reload });
    apiKey.put("old");

    const taken = takeKeyFromAddress();
    const check = await gateway.next();
    check.reply(status);
    await taken;
    expect(check.headers.authorization).toBe("Bearer old");
    expect(apiKey.current).toBe(key);
    expect(confirm).toHaveBeenCalledTimes(asked);
    expect(reload).toHaveBeenCalledTimes(key === "new" ? 1 : 0);
  },
);
