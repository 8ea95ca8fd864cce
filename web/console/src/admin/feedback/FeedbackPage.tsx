import { useState } from "react";
import { openReplay } from "../../agents/address.ts";
import { withQuery } from "../../lib/api.ts";
import { useList } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { Choice } from "../../ui/Choice.tsx";
import { Icon } from "../../ui/Icon.tsx";
import { Listed } from "../../ui/Listed.tsx";
import { named, Select } from "../../ui/Select.tsx";
import { CsvButton } from "../CsvButton.tsx";
import { useAgents, useModels } from "../catalogue.ts";
import { useOrg } from "../org.ts";
import { RatingRow } from "./RatingRow.tsx";
import type { RatedAnswer } from "./ratings.ts";

const RATINGS: [string, string][] = [
  ["", "All"],
  ["up", "Good"],
  ["down", "Bad"],
];

export default function FeedbackPage() {
  const org = useOrg();
  const [rating, setRating] = useState("");
  const [agent, setAgent] = useState("");
  const [model, setModel] = useState("");
  const path = withQuery("/v1/feedback", { org, rating, agent, model });
  const list = useList<RatedAnswer>("reports", path);
  const agentOptions = named(useAgents(org).data?.map(({ name }) => name) ?? []);
  const modelOptions = named(useModels(org).data?.map(({ id }) => id) ?? []);
  const nothing = rating || agent || model ? "No rating matches." : "Nobody has rated an answer yet.";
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
        <CsvButton path={path} name="feedback" />
      </div>
      <Listed label="Ratings" list={list} nothing={nothing}>
        {(rated) => (
          <RatingRow
            key={rated.message_id}
            rated={rated}
            before={<Icon name={rated.rating === "up" ? "thumbUp" : "thumbDown"} />}
          >
            {rated.agent && <Button onClick={() => openReplay(rated)}>Replay</Button>}
          </RatingRow>
        )}
      </Listed>
    </>
  );
}
