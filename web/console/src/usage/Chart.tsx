import { sum } from "../lib/format.ts";
import { colourOf, type Report } from "./report.ts";

const shortDay = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const dayName = (day: string | undefined) => day && shortDay.format(new Date(day));

interface Props {
  title: string;
  report: Report;
  field: "total_tokens" | "cost" | "mean_first_token_ms";
  format: (value: number) => string;
  /** Bars, for amounts that add up. Otherwise a line for each model. */
  stacked?: boolean;
  legend?: boolean;
}

interface Series {
  name: string;
  colour: string;
  values: (number | null)[];
}

export function Chart({ title, report: { days, models }, field, format, stacked, legend }: Props) {
  const series: Series[] = models.map(({ total, daily }, place) => ({
    name: String(total.key ?? ""),
    colour: colourOf(place),
    values: daily.map((row) => row?.[field] ?? null),
  }));
  const points = days.map((_, day) =>
    series.flatMap(({ values, ...rest }) => (values[day] == null ? [] : { ...rest, value: values[day] })),
  );
  const heights = points.flatMap((ofDay) => {
    const values = ofDay.map((point) => point.value);
    return stacked ? sum(values) : values;
  });
  const top = roundUp(Math.max(0, ...heights));
  const share = (value: number) => `${(value / top) * 100}%`;

  return (
    <figure className="card chart" aria-label={title}>
      <figcaption>
        <strong>{title}</strong>
        {legend && series.map((one) => <Swatch key={one.name} {...one} />)}
      </figcaption>
      {top === 0 ? (
        <p className="nothing">{field === "cost" ? "No prices are set for these models." : "No data."}</p>
      ) : (
        <div className="plot">
          <div className="y-axis">
            {[top, top / 2, 0].map((value) => (
              <span key={value}>{format(value)}</span>
            ))}
          </div>
          <div className={stacked ? "days stacked" : "days"}>
            {!stacked && <Lines series={series} top={top} />}
            {points.map((ofDay, day) => (
              <div key={days[day]} className="day" tabIndex={ofDay.length ? 0 : undefined}>
                {ofDay.map(({ name, colour, value }) => (
                  <i
                    key={name}
                    style={{ background: colour, [stacked ? "height" : "bottom"]: share(value) }}
                  />
                ))}
                {ofDay.length > 0 && (
                  <div className={day < days.length / 2 ? "tip" : "tip leftward"}>
                    <strong>{dayName(days[day])}</strong>
                    {ofDay.map((point) => (
                      <p key={point.name}>
                        <Swatch {...point} /> {format(point.value)}
                      </p>
                    ))}
                  </div>
                )}
              </div>
            ))}
          </div>
          <div className="x-axis">
            <span>{dayName(days[0])}</span>
            <span>{dayName(days[days.length >> 1])}</span>
            <span>{dayName(days.at(-1))}</span>
          </div>
        </div>
      )}
    </figure>
  );
}

export function Swatch({ name, colour }: { name: string; colour: string }) {
  return (
    <span className="swatch">
      <i style={{ background: colour }} />
      {name}
    </span>
  );
}

function Lines({ series, top }: { series: Series[]; top: number }) {
  return (
    <svg viewBox={`0 0 ${series[0]?.values.length} 1`} preserveAspectRatio="none" aria-hidden="true">
      {series.map(({ name, colour, values }) => {
        const points = values.flatMap((value, day) =>
          value === null ? [] : `${day + 0.5},${1 - value / top}`,
        );
        return <polyline key={name} points={points.join(" ")} style={{ stroke: colour }} />;
      })}
    </svg>
  );
}

/** A round number at or above `value`, whose half is round too. */
function roundUp(value: number): number {
  if (value <= 0) return 0;
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}
