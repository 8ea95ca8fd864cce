import { useQuery } from "@tanstack/react-query";
import { ChatError, request } from "anabranch-client";
import { connection } from "./api.ts";

/** Loads a part of the console when it is first needed, with the same retries as any data. */
export function useOnDemand<Module>(name: string, load: () => Promise<Module>, needed = true) {
  return useQuery({
    queryKey: ["code", name],
    async queryFn() {
      // A browser may never try a failed import again, so first see that the gateway answers.
      await request(connection, { method: "HEAD", path: "/" });
      return load().catch((cause) => {
        throw new ChatError("UNKNOWN", "This part could not be loaded. Reload the page.", { cause });
      });
    },
    enabled: needed,
    staleTime: "static",
    gcTime: Infinity,
    structuralSharing: false,
  });
}
