import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { withQuery } from "../../lib/api.ts";
import { moment } from "../../lib/format.ts";
import { useList } from "../../lib/queries.ts";
import { Choice } from "../../ui/Choice.tsx";
import { Icon } from "../../ui/Icon.tsx";
import { Loaded, ShowMore } from "../../ui/Loaded.tsx";
import { named, Select } from "../../ui/Select.tsx";
import { CsvButton } from "../CsvButton.tsx";
import { useOrgField } from "../useOrgField.tsx";

interface RatedAnswer {
  at: string;
  org: string | null;
  user: string;
  agent: string | null;
  model: string | null;
  rating: "up" | "down";
  comment: string | null;
  message_id: string;
}

const RATINGS: [string, string][] = [
  ["", "All"],
  ["up", "Good"],
  ["down", "Bad"],
];

export default function FeedbackPage() {
  const { agents, models } = useAccount();
  const { org, orgField } = useOrgField();
  const [rating, setRating] = useState("");
  const [agent, setAgent] = useState("");
  const [model, setModel] = useState("");
  const path = withQuery("/v1/feedback", { org, rating, agent, model });
  const list = useList<RatedAnswer>("reports", path);
  const agentOptions = named(agents.map(({ name }) => name));
  const modelOptions = named(models.map(({ id }) => id));
  const nothing = org || rating || agent || model ? "No rating matches." : "Nobody has rated an answer yet.";
  return (
    <>
      <div className="toolbar filters">
        <Choice label="Rating" options={RATINGS} value={rating} onChange={setRating} />
        <Select
          label="Agent"
          options={[["", "All agents"], ...agentOptions]}
          value={agent}
          onChange={setAgent}
        />
        <Select
          label="Model"
          options={[["", "All models"], ...modelOptions]}
          value={model}
          onChange={setModel}
        />
        {orgField}
        <CsvButton path={path} name="feedback" />
      </div>
      <Loaded query={list}>
        {(ratings) =>
          ratings.length ? (
            <ul className="card rows" aria-label="Ratings">
              {ratings.map((each) => (
                <Row key={each.message_id} {...each} />
              ))}
            </ul>
          ) : (
            <p className="card nothing">{nothing}</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

function Row({ at, org, user, agent, model, rating, comment }: RatedAnswer) {
  const { operator } = useAccount();
  const facts = [operator && org ? `${user} in ${org}` : user, agent, model, moment(at)];
  return (
    <li>
      <Icon name={rating === "up" ? "thumbUp" : "thumbDown"} />
      <div className="row-text">
        {comment && (
          <p className="verbatim" dir="auto">
            {comment}
          </p>
        )}
        <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      <span className={rating === "up" ? "tag done" : "tag failed"}>{rating === "up" ? "good" : "bad"}</span>
    </li>
  );
}
