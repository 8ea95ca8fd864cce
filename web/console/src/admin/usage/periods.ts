/** The periods of a report, as UTC days. A period ends before its `until`. */

interface Period {
  since: string;
  until?: string;
}

export function periods(now: Date): Record<string, Period> {
  const [year, month, today] = [now.getUTCFullYear(), now.getUTCMonth(), now.getUTCDate()];
  const day = (inMonth: number, date: number) =>
    new Date(Date.UTC(year, inMonth, date)).toISOString().slice(0, 10);
  return {
    "This month": { since: day(month, 1) },
    "Last month": { since: day(month - 1, 1), until: day(month, 1) },
    Today: { since: day(month, today) },
    "Last 7 days": { since: day(month, today - 6) },
    "Last 90 days": { since: day(month, today - 89) },
  };
}
