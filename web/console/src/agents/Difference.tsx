import { createElement, useMemo } from "react";
import { changesBetween } from "./changes.ts";
import type { Version } from "./versions.ts";

/** What `after` changes. Without `before` it is compared with its base. */
export function Difference({ before, after }: { before: Version | undefined; after: Version }) {
  const changes = useMemo(
    () => changesBetween(before?.definition ?? { base: after.definition.base }, after.definition),
    [before, after],
  );
  if (!changes.length) return <p className="muted">There is no difference.</p>;
  return (
    <dl className="difference">
      {changes.map(({ label, pieces }) => (
        <div key={label}>
          <dt className="muted hint">{label}</dt>
          <dd className="verbatim" dir="auto">
            {pieces.map(({ value, added, removed }, key) =>
              added || removed ? createElement(added ? "ins" : "del", { key }, value) : value,
            )}
          </dd>
        </div>
      ))}
    </dl>
  );
}
