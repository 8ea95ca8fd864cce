import { useModels } from "../admin/catalogue.ts";
import { SelectField, TextField } from "../ui/fields.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { OptionalNames } from "../ui/NameList.tsx";
import { named } from "../ui/Select.tsx";
import { LABELS } from "./labels.ts";
import type { Definition, OpenAgent } from "./versions.ts";

type ListKey = "models" | "tools" | "notes" | "ask_before" | "run_unasked" | "handoffs" | "delegates";

const SEARCH_FIRST: [string, string][] = [
  ["", "As its base"],
  ["true", "Yes"],
  ["false", "No"],
];
const ANOTHER_TOOL = "Another tool, or a pattern";

interface Props {
  agent: OpenAgent;
  value: Definition;
  onChange: (value: Definition) => void;
}

/** A field for each key of a definition. One that is left unset has the base's value. */
export function DefinitionFields({ agent: { org, name, agents }, value, onChange }: Props) {
  const base = value.base ?? "default";
  const self = agents.find((each) => each.name === name);
  const others = agents.filter((each) => each.version && each !== self).map((each) => each.name);
  // An agent that is based on the operator's of the same name hides that one from the list.
  const bounds = self?.base === base ? self.base_bounds : agents.find((each) => each.name === base)?.bounds;
  const bases = [base, ...(self?.source === "file" || self?.base === name ? [name] : []), ...others];
  const catalogue = useModels(org);
  const ownModels = catalogue.data?.flatMap(({ id, own }) => (own ? [id] : [])) ?? [];
  const models = [...new Set([...(bounds?.models ?? []), ...ownModels])];
  const modelOptions = named([
    ...new Set([...(value.models ?? models), ...(value.model ? [value.model] : [])]),
  ]);
  const tools = bounds?.tools ?? [];
  const folders = bounds?.notes ?? [];

  const set = (change: Definition) => onChange({ ...value, ...change });
  const text = (key: "description" | "prompt" | "model") => ({
    label: LABELS[key],
    value: value[key] ?? "",
    onChange: (typed: string) => set({ [key]: typed || undefined }),
  });
  const list = (key: ListKey, known: string[], initial: string[] = []) => ({
    label: LABELS[key],
    known,
    initial,
    value: value[key] ?? null,
    onChange: (names: string[] | null) => set({ [key]: names ?? undefined }),
  });
  return (
    <>
      <TextField {...text("prompt")} rows={9} hint="The model gets this after its base's prompt." />
      <TextField {...text("description")} hint="Members see this, and so do agents that hand off to it." />
      <SelectField
        label={LABELS.base}
        options={[...new Set(bases)].map((each) => [each, each === name ? `The server's ${each}` : each])}
        value={base}
        onChange={(chosen) => set({ base: chosen })}
      />
      <SelectField {...text("model")} options={[["", "As its base"], ...modelOptions]} />
      <SelectField
        label={LABELS.search_first}
        options={SEARCH_FIRST}
        value={String(value.search_first ?? "")}
        onChange={(chosen) => set({ search_first: chosen ? chosen === "true" : undefined })}
      />
      <Loaded query={catalogue}>{() => <OptionalNames {...list("models", models, models)} />}</Loaded>
      <OptionalNames {...list("tools", tools, tools)} another={ANOTHER_TOOL} />
      <OptionalNames {...list("notes", folders, folders)} another="A folder, such as @org/faq" />
      <OptionalNames {...list("ask_before", value.tools ?? tools)} another={ANOTHER_TOOL} />
      <OptionalNames {...list("run_unasked", [])} another={ANOTHER_TOOL} />
      <OptionalNames {...list("handoffs", others)} />
      <OptionalNames {...list("delegates", others)} />
    </>
  );
}
