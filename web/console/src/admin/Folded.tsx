/** A value as JSON, behind a line that opens it. */
export function Folded({ summary, value }: { summary: string; value: unknown }) {
  return (
    <details className="folded">
      <summary>{summary}</summary>
      <pre className="verbatim">{JSON.stringify(value, null, 2)}</pre>
    </details>
  );
}
