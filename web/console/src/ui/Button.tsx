/** The console's buttons, and all that keeps one press from acting twice. */

import { type ComponentProps, useState } from "react";
import { Icon, type IconName } from "./Icon.tsx";
import { attempt } from "./toast.ts";

interface Props extends Omit<ComponentProps<"button">, "onClick"> {
  /** If it returns a promise, the button waits for that before it acts again, and a failure is shown. */
  onClick?: () => unknown;
  /** Each of several quick presses is meant, as with an arrow. */
  repeats?: boolean;
}

export function Button({ onClick, disabled, repeats, className = "button", ...rest }: Props) {
  const [acting, setActing] = useState(false);
  const act = () => {
    const outcome = onClick?.();
    if (!(outcome instanceof Promise)) return;
    setActing(true);
    void attempt(outcome).then(() => setActing(false));
  };
  const blocked = disabled || acting;
  return (
    <button
      type="button"
      className={className}
      // The `disabled` attribute would drop the keyboard's focus.
      aria-disabled={blocked || undefined}
      data-repeats={repeats}
      onClick={blocked ? (event) => event.preventDefault() : act}
      {...rest}
    />
  );
}

export function IconButton({
  icon,
  label,
  className = "",
  ...rest
}: Props & { icon: IconName; label: string }) {
  return (
    <Button className={`icon-button ${className}`} aria-label={label} title={label} {...rest}>
      <Icon name={icon} />
    </Button>
  );
}

/**
 * Drops the second click of a double click, and the repeats of a held Enter. This listens on the whole page
 * because by then another button may be in the first one's place: the next row's Delete, or Stop after Send.
 */
export function ignoreRepeatedPresses(): void {
  const ignore = (event: Event) => {
    if (!(event.target as Element).closest("button:not([data-repeats]), a")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"] as const) {
    addEventListener(type, (event) => event.detail > 1 && ignore(event), true);
  }
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignore(event), true);
}
