import type { ReactNode } from "react";

export interface Column<Row> {
  heading: string;
  cell: (row: Row) => ReactNode;
  /** Figures stand to the right. */
  figure?: boolean;
}

interface Props<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
}

/** On a narrow screen it scrolls sideways within its card. */
export function Table<Row>({ label, columns, rows }: Props<Row>) {
  return (
    <div className="card table" tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ heading, figure }) => (
              <th key={heading} data-figure={figure}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, place) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: a row has no state of its own
            <tr key={place}>
              {columns.map(({ heading, cell, figure }) => (
                <td key={heading} data-figure={figure}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
