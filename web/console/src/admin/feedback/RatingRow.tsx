import { type ReactNode, useState } from "react";
import { moment } from "../../lib/format.ts";
import { Button } from "../../ui/Button.tsx";
import { RowText } from "../../ui/Listed.tsx";
import { useUserName } from "../org.ts";
import { Inspection } from "./Inspection.tsx";
import { agentOf, type RatedAnswer, useMayInspect } from "./ratings.ts";

interface Props {
  rated: RatedAnswer;
  /** What stands at the start of the row. */
  before: ReactNode;
  /** More actions, for an answer that may be inspected. */
  children?: ReactNode;
}

export function RatingRow({ rated, before, children }: Props) {
  const [inspecting, setInspecting] = useState(false);
  const mayInspect = useMayInspect()(rated);
  const nameOf = useUserName();
  const { at, org, user, model, rating, comment } = rated;
  return (
    <li>
      {before}
      <RowText facts={[nameOf(user, org), agentOf(rated), model, moment(at), !mayInspect && "not shared"]}>
        {comment && (
          <p className="verbatim" dir="auto">
            {comment}
          </p>
        )}
      </RowText>
      <span className={rating === "up" ? "tag done" : "tag failed"}>{rating === "up" ? "good" : "bad"}</span>
      {mayInspect && (
        <div className="toolbar">
          <Button onClick={() => setInspecting(true)}>Inspect</Button>
          {children}
        </div>
      )}
      {inspecting && <Inspection rated={rated} onClose={() => setInspecting(false)} />}
    </li>
  );
}
