import { defaultClientConditions, defaultServerConditions } from "vite";
import { defineConfig } from "vitest/config";

// The console's tests must see the client's sources, not whatever was last packed.
export default defineConfig({
  resolve: { conditions: ["anabranch-source", ...defaultClientConditions] },
  ssr: { resolve: { conditions: ["anabranch-source", ...defaultServerConditions] } },
});
