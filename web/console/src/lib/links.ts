const SAFE_PROTOCOLS = new Set(["http:", "https:", "mailto:"]);

/** The address, if following it can only open a page or a mail. */
export function safeAddress(address: string | null | undefined): string | undefined {
  const url = address && URL.canParse(address) ? new URL(address) : undefined;
  return url && SAFE_PROTOCOLS.has(url.protocol) ? url.href : undefined;
}
