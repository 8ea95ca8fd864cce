import type { ReactNode } from "react";
import { Icon } from "./Icon.tsx";

interface Props {
  problem?: boolean;
  /** A button that deals with it. */
  action?: ReactNode;
  children: ReactNode;
}

export function Notice({ problem = false, action, children }: Props) {
  return (
    <div className={problem ? "notice problem" : "notice"} role={problem ? "alert" : "status"}>
      <Icon name={problem ? "alert" : "info"} />
      <div>{typeof children === "string" ? withCode(children) : children}</div>
      {action}
    </div>
  );
}

/** The gateway's messages put commands and settings between backticks. */
function withCode(text: string): ReactNode {
  const pieces = text.split(/`([^`]+)`/);
  // biome-ignore lint/suspicious/noArrayIndexKey: a piece of text is known by its place
  return pieces.map((piece, place) => (place % 2 ? <code key={place}>{piece}</code> : piece));
}
