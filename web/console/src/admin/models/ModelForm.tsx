import type { Body } from "anabranch-client";
import { useState } from "react";
import { send, withQuery } from "../../lib/api.ts";
import { changed } from "../../lib/queries.ts";
import { Form } from "../../ui/Form.tsx";
import { CheckField, SelectField, TextField } from "../../ui/fields.tsx";
import { toast } from "../../ui/toast.ts";
import type { Model } from "../catalogue.ts";
import { useOrg } from "../org.ts";

const APIS: [string, string][] = [
  ["", "As its address suggests"],
  ["chat", "OpenAI Chat Completions"],
  ["responses", "OpenAI Responses"],
  ["anthropic", "Anthropic Messages"],
];

export const modelPath = (name: string, org: string) =>
  withQuery(`/v1/models/${encodeURIComponent(name)}`, { org });

export const definitionOf = (model?: Model) => (model?.definition ?? { base_url: "" }) as Body<"NewModel">;

interface Props {
  /** The model to change. Without it, the form adds one. */
  model?: Model;
  /** The names that a new model cannot have. */
  taken?: string[];
  onSaved: () => void;
}

/** The common keys of a model. Those that were set through the API and have no field here are kept. */
export function ModelForm({ model, taken = [], onSaved }: Props) {
  const org = useOrg();
  const stored = definitionOf(model);
  const [vision, setVision] = useState(stored.vision ?? false);
  const [texts, setTexts] = useState({
    name: model?.id ?? "",
    id: stored.id ?? "",
    url: stored.base_url,
    key: "",
    api: stored.api ?? "",
    window: String(stored.context_window ?? ""),
    prompt: String(stored.prices?.prompt ?? ""),
    completion: String(stored.prices?.completion ?? ""),
  });
  const field = (name: keyof typeof texts) => ({
    value: texts[name],
    onChange: (text: string) => setTexts({ ...texts, [name]: text }),
  });
  const keepsKey = model !== undefined && texts.url === stored.base_url;
  const priced = Boolean(texts.prompt || texts.completion);
  const price = { type: "number", min: 0, step: "any", required: priced };
  const save = async () => {
    if (taken.includes(texts.name)) throw new Error(`There is already a model named ${texts.name}.`);
    await send("PUT", modelPath(texts.name, org), {
      ...stored,
      id: texts.id.trim() || undefined,
      base_url: texts.url,
      api_key: texts.key || undefined,
      api: texts.api || undefined,
      context_window: Number(texts.window) || undefined,
      vision,
      prices: priced
        ? { ...stored.prices, prompt: Number(texts.prompt), completion: Number(texts.completion) }
        : undefined,
    });
    await changed("account");
    onSaved();
    toast(`${texts.name} is saved.`);
  };
  return (
    <Form action="Save" onSubmit={save}>
      {!model && (
        <TextField
          label="Name"
          hint="What members see. Letters, digits and . _ : - without spaces."
          required
          pattern="[A-Za-z0-9][A-Za-z0-9._:\-]*"
          maxLength={64}
          {...field("name")}
        />
      )}
      <TextField label="The provider's id for it" placeholder="The same as its name" {...field("id")} />
      <TextField
        label="Base URL"
        type="url"
        required
        placeholder="https://api.openai.com/v1"
        {...field("url")}
      />
      <TextField
        label="The provider's key"
        hint={keepsKey ? "Leave this empty to keep the key." : "It is stored encrypted, and never shown."}
        type="password"
        autoComplete="new-password"
        required={!keepsKey}
        {...field("key")}
      />
      <SelectField label="API" options={APIS} {...field("api")} />
      <TextField
        label="Context window, in tokens"
        type="number"
        min={1024}
        max={10_000_000}
        placeholder="128000"
        {...field("window")}
      />
      <TextField label="Price of a million tokens in" {...price} {...field("prompt")} />
      <TextField
        label="Price of a million tokens out"
        hint="Without prices it cannot be used under a cost limit."
        {...price}
        {...field("completion")}
      />
      <CheckField label="It can see pictures" value={vision} onChange={setVision} />
    </Form>
  );
}
