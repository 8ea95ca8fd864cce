import { download } from "anabranch-client";
import { connection } from "./api.ts";

const ADDRESS_LASTS_MS = 60_000;

/** Has the browser save what the gateway gives at `path`. A plain link could not carry the key. */
export async function saveFile(path: string, name: string): Promise<void> {
  // Under its own type, a file that the browser opened would run as a page of the console.
  const file = new Blob([await download(connection, path)], { type: "application/octet-stream" });
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: name,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), ADDRESS_LASTS_MS);
}
