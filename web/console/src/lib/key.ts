import { Value } from "./value.ts";

export const apiKey = new Value<string | null>(null, "anabranch.key");
