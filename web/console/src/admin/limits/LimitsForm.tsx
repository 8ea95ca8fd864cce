import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { send } from "../../lib/api.ts";
import { changed } from "../../lib/queries.ts";
import { AMOUNT_NAMES, AMOUNTS, type Amount, type LimitsInForce } from "../../limits/limits.ts";
import { Form } from "../../ui/Form.tsx";
import { toast } from "../../ui/toast.ts";

const MIB = 2 ** 20;

/** What this admin has set, where null sets nothing, and what then holds. */
export type SetLimits = Record<Amount, number | null> & { models: string[] | null; in_force: LimitsInForce };

interface Props {
  path: string;
  limits: SetLimits;
  detail: string;
}

export function LimitsForm({ path, limits, detail }: Props) {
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
    <section className="card limits-form" aria-label="Set limits">
      <Form action="Save" onSubmit={save}>
        <p className="muted">{detail}</p>
        {AMOUNT_NAMES.map((name) => (
          <label key={name}>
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
          </label>
        ))}
        <Models chosen={models} onChange={(chosen) => setEdits({ ...edits, models: chosen })} />
      </Form>
    </section>
  );
}

function Models({
  chosen,
  onChange,
}: {
  chosen: string[] | null;
  onChange: (chosen: string[] | null) => void;
}) {
  const offered = useAccount().models.map(({ id }) => id);
  return (
    <fieldset aria-label="Models">
      <label>
        <input type="checkbox" checked={chosen !== null} onChange={() => onChange(chosen ? null : offered)} />
        Only some models
      </label>
      {chosen &&
        [...new Set([...offered, ...chosen])].map((name) => (
          <label key={name}>
            <input
              type="checkbox"
              checked={chosen.includes(name)}
              onChange={({ target }) =>
                onChange(target.checked ? [...chosen, name] : chosen.filter((each) => each !== name))
              }
            />
            {name}
          </label>
        ))}
    </fieldset>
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
