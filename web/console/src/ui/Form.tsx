import { useMutation } from "@tanstack/react-query";
import type { ReactNode, SyntheticEvent } from "react";
import { explain } from "../lib/problems.ts";
import { Button } from "./Button.tsx";
import { Notice } from "./Notice.tsx";

interface Props {
  /** The button's text. */
  action: string;
  onSubmit: () => Promise<void>;
  children: ReactNode;
}

/** Fields and the button that sends them, once at a time. A failure shows beside what was typed. */
export function Form({ action, onSubmit, children }: Props) {
  const { mutate, isPending, error } = useMutation({ mutationFn: onSubmit });
  const submit = (event: SyntheticEvent) => {
    event.preventDefault();
    mutate();
  };
  return (
    <form className="form" onSubmit={submit}>
      {children}
      {error && <Notice problem>{explain(error)}</Notice>}
      <Button type="submit" className="button primary" disabled={isPending}>
        {action}
      </Button>
    </form>
  );
}
