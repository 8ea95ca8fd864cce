import { withQuery } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";

/** Saves the whole report at `path`, however much of it is on show. */
export function CsvButton({ path, name }: { path: string; name: string }) {
  return (
    <Button
      className="button at-end"
      onClick={() => saveFile(withQuery(path, { format: "csv" }), `${name}.csv`)}
    >
      <Icon name="download" /> Save as CSV
    </Button>
  );
}
