import { memo, useLayoutEffect, useRef } from "react";
import { useOnDemand } from "../lib/onDemand.ts";

interface Props {
  tex: string;
  /** With its delimiters. It is shown until the typesetter has loaded, and if the TeX is not valid. */
  written: string;
  display: boolean;
}

export const Formula = memo(function Formula({ tex, written, display }: Props) {
  const { data: typesetter } = useOnDemand("typesetter", () => import("./typesetter.ts"));
  const span = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    const element = span.current as HTMLSpanElement;
    if (!typesetter?.typeset(tex, element, display)) element.textContent = written;
  }, [typesetter, tex, written, display]);
  return (
    <span ref={span} className={display ? "formula display" : "formula"} tabIndex={display ? 0 : undefined} />
  );
});
