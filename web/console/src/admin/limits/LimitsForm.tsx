import type { Reply } from "anabranch-client";
import { useState } from "react";
import { send } from "../../lib/api.ts";
import { changed } from "../../lib/queries.ts";
import { AMOUNT_NAMES, AMOUNTS, type Amount, originOf } from "../../limits/limits.ts";
import { Form } from "../../ui/Form.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { OptionalNames } from "../../ui/NameList.tsx";
import { toast } from "../../ui/toast.ts";
import { useModels } from "../catalogue.ts";

const MIB = 2 ** 20;

/** What this admin has set, where null sets nothing, and what then holds. */
export type SetLimits = Reply<"SetLimits">;

interface Props {
  path: string;
  org: string | null;
  limits: SetLimits;
  detail: string;
}

export function LimitsForm({ path, org, limits, detail }: Props) {
  const offered = useModels(org);
  // Only what was edited is kept here, so the other fields follow a change made elsewhere.
  const [edits, setEdits] = useState<Partial<Record<Amount, string>> & { models?: string[] | null }>({});
  const { models = limits.models } = edits;
  const textOf = (name: Amount) => edits[name] ?? toText(name, limits[name]);
  const save = async () => {
    const amounts = AMOUNT_NAMES.map((name) => [name, fromText(name, textOf(name))]);
    await send("PUT", path, { ...Object.fromEntries(amounts), models });
    toast("The limits are saved.");
    await changed("limits");
    setEdits({});
  };
  return (
    <section className="card padded" aria-label="Set limits">
      <Form action="Save" onSubmit={save}>
        <p className="muted">{detail}</p>
        {AMOUNT_NAMES.map((name) => (
          <label key={name} className="amount">
            {AMOUNTS[name].label}
            {name === "note_bytes" && ", in MiB"}
            <input
              className="field"
              type="number"
              min={0}
              step={name === "note_bytes" || name === "cost_per_month" ? "any" : 1}
              placeholder="Not set"
              value={textOf(name)}
              onChange={(event) => setEdits({ ...edits, [name]: event.target.value })}
            />
            <Overruled name={name} limits={limits} />
          </label>
        ))}
        <Loaded query={offered}>
          {(all) => (
            <OptionalNames
              label="Only some models"
              known={all.map(({ id }) => id)}
              initial={all.map(({ id }) => id)}
              value={models}
              onChange={(chosen) => setEdits({ ...edits, models: chosen })}
            />
          )}
        </Loaded>
      </Form>
    </section>
  );
}

/** Says so if what was set is not the limit that holds. */
function Overruled({ name, limits }: { name: Amount; limits: SetLimits }) {
  const inForce = limits.in_force[name];
  if (limits[name] === null || !inForce || inForce.limit === limits[name]) return null;
  return (
    <span className="muted hint">
      Not in force: {AMOUNTS[name].format(inForce.limit)} holds, which is {originOf(inForce)}.
    </span>
  );
}

function toText(name: Amount, value: number | null): string {
  if (value === null) return "";
  return String(name === "note_bytes" ? value / MIB : value);
}

function fromText(name: Amount, text: string): number | null {
  if (!text) return null;
  return name === "note_bytes" ? Math.round(Number(text) * MIB) : Number(text);
}
