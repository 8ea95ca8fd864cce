import type { ReactNode } from "react";
import { Icon } from "./Icon.tsx";

export function Notice({ problem = false, children }: { problem?: boolean; children: ReactNode }) {
  return (
    <div className={problem ? "notice problem" : "notice"} role={problem ? "alert" : "status"}>
      <Icon name={problem ? "alert" : "info"} />
      <div>{children}</div>
    </div>
  );
}
