import { defaultClientConditions, defineConfig } from "vite";

export default defineConfig({
  // Relative addresses let a proxy put the gateway under a path of its own.
  base: "./",
  logLevel: "warn",
  resolve: { conditions: ["anabranch-source", ...defaultClientConditions] },
  build: {
    outDir: "../../gateway/static",
    emptyOutDir: true,
    // The page's policy allows no font at a data: address.
    assetsInlineLimit: 0,
    rolldownOptions: { checks: { bundlerTimings: false, moduleLevelDirective: false } },
    license: { fileName: "licenses.md" },
  },
  server: { proxy: { "^/(v1/|sign-in.json)": process.env.ANABRANCH_URL ?? "http://127.0.0.1:8000" } },
});
