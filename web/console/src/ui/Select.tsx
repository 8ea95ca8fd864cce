import { Icon } from "./Icon.tsx";

interface Props {
  label: string;
  options: [value: string, text: string][];
  value: string | undefined;
  onChange: (value: string) => void;
  /** Without a frame, as in the composer. */
  quiet?: boolean;
}

export function Select({ label, options, value, onChange, quiet }: Props) {
  return (
    <span className={quiet ? "select quiet" : "select"}>
      <select
        aria-label={label}
        title={label}
        value={value}
        onChange={(event) => onChange(event.target.value)}
      >
        {options.map(([option, text]) => (
          <option key={option} value={option}>
            {text}
          </option>
        ))}
      </select>
      <Icon name="down" />
    </span>
  );
}

/** Options that show their own values. */
export const named = (names: string[]) => names.map((name): [string, string] => [name, name]);
