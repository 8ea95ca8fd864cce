import { moment } from "../lib/format.ts";
import {
  AMOUNT_NAMES,
  AMOUNTS,
  type Amount,
  type LimitsInForce,
  originOf,
  type Remaining,
} from "./limits.ts";
import "./limits.css";

const NEARLY_USED = 0.8;

/** Each limit that is in force, with what is left of it. */
export function Meters({ limits }: { limits: LimitsInForce }) {
  const { models } = limits;
  return (
    <ul className="card rows meters" aria-label="What is left">
      {AMOUNT_NAMES.map((name) => (
        <Meter key={name} name={name} remaining={limits[name]} />
      ))}
      <li>
        <strong>Models</strong>
        <span className={models ? undefined : "muted"}>{models ? models.join(", ") || "None" : "All"}</span>
      </li>
    </ul>
  );
}

function Meter({ name, remaining }: { name: Amount; remaining: Remaining | null }) {
  const { label, format } = AMOUNTS[name];
  if (!remaining) {
    return (
      <li>
        <strong>{label}</strong>
        <span className="muted">No limit</span>
      </li>
    );
  }
  const { limit, used, left, resets_at } = remaining;
  const share = limit ? Math.min(1, used / limit) : 1;
  const facts = [
    `${format(used)} used`,
    originOf(remaining),
    resets_at && `starts anew ${moment(resets_at)}`,
  ];
  return (
    <li className={share > NEARLY_USED ? "nearly-used" : undefined}>
      <strong>{label}</strong>
      <span>
        {format(left)} left of {format(limit)}
      </span>
      <progress aria-label={`${label}, used`} value={share} />
      <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
    </li>
  );
}
