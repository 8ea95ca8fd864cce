import { type KeyboardEvent, useState } from "react";
import { CheckField } from "./fields.tsx";

interface Props<T> {
  label: string;
  known: string[];
  value: T;
  onChange: (value: T) => void;
  /** The label of a field for a name that is not known. Without it, only known names can be chosen. */
  another?: string;
}

const NOTHING_TYPED = { text: "", added: "" };

/** Names to tick. One that is typed counts at once, so that it is saved without a press of Enter. */
export function NameList({ label, known, value, onChange, another }: Props<string[]>) {
  const [initial] = useState(value);
  const [typed, setTyped] = useState(NOTHING_TYPED);
  // The form may have been reset since.
  const { text, added } = typed.added && !value.includes(typed.added) ? NOTHING_TYPED : typed;
  const others = value.filter((name) => name !== added);
  const type = (text: string) => {
    const added = others.includes(text.trim()) ? "" : text.trim();
    setTyped({ text, added });
    onChange(added ? [...others, added] : others);
  };
  const finishOnEnter = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || !text) return;
    event.preventDefault();
    setTyped(NOTHING_TYPED);
  };
  return (
    <fieldset className="names" aria-label={label}>
      {[...new Set([...known, ...initial, ...others])].map((name) => (
        <CheckField
          key={name}
          label={name}
          value={value.includes(name)}
          onChange={(ticked) => onChange(ticked ? [...value, name] : value.filter((each) => each !== name))}
        />
      ))}
      {another && (
        <input
          className="field"
          aria-label={another}
          placeholder={another}
          value={text}
          onChange={({ target }) => type(target.value)}
          onKeyDown={finishOnEnter}
        />
      )}
    </fieldset>
  );
}

/** A list that can be left unset, which is null. When it is turned on it starts with `initial`. */
export function OptionalNames({ initial, ...list }: Props<string[] | null> & { initial: string[] }) {
  const { label, value, onChange } = list;
  return (
    <div className="optional-names">
      <CheckField label={label} value={value !== null} onChange={(on) => onChange(on ? initial : null)} />
      {value && <NameList {...list} label={`${label}: which`} value={value} />}
    </div>
  );
}
