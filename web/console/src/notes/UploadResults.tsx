import { useQuery } from "@tanstack/react-query";
import { number } from "../lib/format.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { checkPending, clearEnded, mayRetry, retryFailed, type Upload, uploads } from "./uploads.ts";

/** What most needs the user's attention comes first. */
const OUTCOMES = {
  refused: "not uploaded",
  failed: "unreadable",
  partial: "partly read",
  skipped: "skipped",
  replaced: "replaced",
  pending: "being read",
  waiting: "waiting",
  indexed: "added",
};
type Outcome = keyof typeof OUTCOMES;

const outcomeOf = ({ status, replaced }: Upload): Outcome =>
  status === "indexed" && replaced ? "replaced" : status;

export function UploadResults() {
  const all = useValue(uploads);
  useQuery({
    queryKey: ["notes", "uploads"],
    queryFn: ({ signal }) => checkPending(signal).then(() => null),
    enabled: all.some(({ status }) => status === "pending"),
  });
  if (!all.length) return null;

  const byOutcome = Map.groupBy(all, outcomeOf);
  const outcomes = (Object.keys(OUTCOMES) as Outcome[]).filter((outcome) => byOutcome.has(outcome));
  const summary = outcomes.map(
    (outcome) => `${number(byOutcome.get(outcome)?.length ?? 0)} ${OUTCOMES[outcome]}`,
  );
  return (
    <section className="card upload-results" aria-label="Upload results">
      <header>
        <output>{summary.join(" · ")}</output>
        {all.some(mayRetry) && <Button onClick={retryFailed}>Try again</Button>}
        <Button className="button quiet" onClick={clearEnded}>
          Clear
        </Button>
      </header>
      <ul className="rows" tabIndex={0}>
        {outcomes.flatMap((outcome) =>
          byOutcome.get(outcome)?.map(({ path, reason }) => (
            <li key={path}>
              <div className="row-text">
                {path}
                {reason && <p className="muted">{reason}</p>}
              </div>
              <span className={`tag ${outcome}`}>{OUTCOMES[outcome]}</span>
            </li>
          )),
        )}
      </ul>
    </section>
  );
}
