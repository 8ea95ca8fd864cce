import type { Reply } from "anabranch-client";
import { useState } from "react";
import { useModels } from "../admin/catalogue.ts";
import { RatingRow } from "../admin/feedback/RatingRow.tsx";
import { type RatedAnswer, useMayInspect } from "../admin/feedback/ratings.ts";
import { send, withQuery } from "../lib/api.ts";
import { count } from "../lib/format.ts";
import { changed, useList } from "../lib/queries.ts";
import { tabValue } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Form } from "../ui/Form.tsx";
import { Hint } from "../ui/fields.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { named, Select } from "../ui/Select.tsx";
import { ReplayResults } from "./ReplayResults.tsx";
import type { OpenAgent } from "./versions.ts";

const RATINGS: [string, string][] = [
  ["down", "Bad"],
  ["up", "Good"],
  ["", "All"],
];

/** The job of each agent's last replay, so that a reload does not lose what was paid for. */
const lastJobs = tabValue<Record<string, string | undefined>>("replays", {});

/** Runs a version over the rated turns that the admin ticks. `cameFor` is ticked from the start. */
export function Replay({ agent, cameFor }: { agent: OpenAgent; cameFor: RatedAnswer | null }) {
  const { org, name, versions, draft, published } = agent;
  const key = JSON.stringify([org, name]);
  const jobId = useValue(lastJobs)[key];
  const [rating, setRating] = useState<string>(cameFor?.rating ?? "down");
  const [ticked, setTicked] = useState(cameFor ? [cameFor.turn_id] : []);
  const [version, setVersion] = useState(String((draft ?? published)?.version ?? ""));
  const [model, setModel] = useState("");
  const list = useList<RatedAnswer>("reports", withQuery("/v1/feedback", { org, agent: name, rating }));
  const models = named(useModels(org).data?.map(({ id }) => id) ?? []);
  const mayInspect = useMayInspect();

  // The rating that led here may be beyond the first page.
  const loaded = [
    ...(cameFor && [cameFor.rating, ""].includes(rating) ? [cameFor] : []),
    ...(list.data ?? []),
  ];
  const open = loaded.filter((each) => (each.org ?? "") === org && mayInspect(each));
  const offered = [...new Map(open.map((each) => [each.turn_id, each])).values()];
  const turns = offered.map((each) => each.turn_id).filter((id) => ticked.includes(id));
  const start = async () => {
    if (!turns.length) throw new Error("Tick the turns to replay.");
    const body = { agent: version ? `${name}@${version}` : name, model: model || null, turns };
    const job = await send<Reply<"Job">>("POST", withQuery("/v1/replays", { org }), body);
    lastJobs.put({ ...lastJobs.current, [key]: job.id });
    void changed("jobs");
  };
  const options = versions.map((each): [string, string] => [
    String(each.version),
    `Version ${each.version}${each === draft ? ", the draft" : ""}`,
  ]);
  return (
    <>
      <Form action={turns.length ? `Replay ${count(turns.length, "turn")}` : "Replay"} onSubmit={start}>
        <div className="toolbar filters">
          <Choice label="Rating" options={RATINGS} value={rating} onChange={setRating} />
          <Button
            className="button at-end"
            disabled={!offered.length}
            onClick={() =>
              setTicked(turns.length < offered.length ? offered.map((each) => each.turn_id) : [])
            }
          >
            {turns.length && turns.length === offered.length ? "Tick none" : "Tick all"}
          </Button>
        </div>
        <Loaded query={list}>
          {() =>
            offered.length ? (
              <ul className="card rows wrapping-rows replay-turns" aria-label="Turns">
                {offered.map((rated) => {
                  const id = rated.turn_id;
                  const toggle = () =>
                    setTicked(ticked.includes(id) ? ticked.filter((each) => each !== id) : [...ticked, id]);
                  const label = `The turn of ${rated.user}${rated.comment ? `: ${rated.comment}` : ""}`;
                  const box = (
                    <input
                      type="checkbox"
                      aria-label={label}
                      checked={ticked.includes(id)}
                      onChange={toggle}
                    />
                  );
                  return <RatingRow key={id} rated={rated} before={box} />;
                })}
              </ul>
            ) : (
              <p className="card nothing">
                No such answer is open to you. Members can share one when they rate it.
              </p>
            )
          }
        </Loaded>
        <ShowMore list={list} />
        <div className="toolbar">
          Replay on
          <Select
            label="Version"
            options={[...options, ["", "What members have"]]}
            value={version}
            onChange={setVersion}
          />
          with
          <Select
            label="Model"
            options={[["", "Its own model"], ...models]}
            value={model}
            onChange={setModel}
          />
        </div>
        <Hint>
          A replay changes no chat and runs no tool that has an effect. Its model calls are billed to you.
        </Hint>
      </Form>
      {jobId && <ReplayResults key={jobId} jobId={jobId} />}
    </>
  );
}
