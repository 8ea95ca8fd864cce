/** The fields of a form, each with a visible label. */

import { type ComponentProps, type ReactNode, useId } from "react";
import { Select } from "./Select.tsx";

interface Labelled<T> {
  label: string;
  hint?: ReactNode;
  value: T;
  onChange: (value: T) => void;
}

type InputProps = Omit<ComponentProps<"input">, "value" | "onChange">;

/** With `rows` it takes several lines. */
export function TextField(props: Labelled<string> & InputProps & { rows?: number }) {
  const { label, hint, value, onChange, rows, ...rest } = props;
  const id = useId();
  const shared = {
    id,
    value,
    className: "field",
    "aria-describedby": hint ? `${id}-hint` : undefined,
    onChange: (event: { target: { value: string } }) => onChange(event.target.value),
  };
  return (
    <div className="labelled">
      <label htmlFor={id}>{label}</label>
      {rows ? <textarea {...shared} rows={rows} dir="auto" /> : <input {...shared} {...rest} />}
      <Hint id={`${id}-hint`}>{hint}</Hint>
    </div>
  );
}

export function SelectField({ hint, ...select }: Labelled<string> & { options: [string, string][] }) {
  return (
    <div className="labelled">
      <span aria-hidden="true">{select.label}</span>
      <Select {...select} />
      <Hint>{hint}</Hint>
    </div>
  );
}

export function CheckField({ label, hint, value, onChange }: Labelled<boolean>) {
  const id = useId();
  return (
    <div className="check">
      <input
        id={id}
        type="checkbox"
        checked={value}
        aria-describedby={hint ? `${id}-hint` : undefined}
        onChange={({ target }) => onChange(target.checked)}
      />
      <label htmlFor={id}>{label}</label>
      <Hint id={`${id}-hint`}>{hint}</Hint>
    </div>
  );
}

export function Hint({ id, children }: { id?: string; children: ReactNode }) {
  if (!children) return null;
  return (
    <p id={id} className="muted hint">
      {children}
    </p>
  );
}
