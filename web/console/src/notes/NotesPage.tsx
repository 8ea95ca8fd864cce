import { useState } from "react";
import { useSettled } from "../lib/load.ts";
import { PageHeader } from "../shell/PageHeader.tsx";
import { Choice } from "../ui/Choice.tsx";
import { SearchField } from "../ui/SearchField.tsx";
import { IndexStatus } from "./IndexStatus.tsx";
import { NoteDialog } from "./NoteDialog.tsx";
import { NoteList } from "./NoteList.tsx";
import { SearchResults } from "./SearchResults.tsx";
import { Upload } from "./Upload.tsx";
import "./notes.css";

export function NotesPage() {
  const [query, setQuery] = useState("");
  const [tag, setTag] = useState<string>();
  const [inBin, setInBin] = useState(false);
  const [open, setOpen] = useState<string>();
  const search = useSettled(query.trim());
  return (
    <>
      <PageHeader title="Notes" />
      <div className="page">
        <div>
          <Upload />
          <div className="toolbar">
            <SearchField label="Try a search" value={query} onChange={setQuery} />
            {tag && (
              <button
                type="button"
                className="button"
                aria-label={`Stop filtering by ${tag}`}
                onClick={() => setTag(undefined)}
              >
                #{tag} ×
              </button>
            )}
            {!search && (
              <Choice
                label="Which notes"
                options={[
                  [false, "Current"],
                  [true, "Deleted"],
                ]}
                value={inBin}
                onChange={setInBin}
              />
            )}
          </div>
          <IndexStatus />
          {search ? (
            <SearchResults query={search} tag={tag} onOpen={setOpen} />
          ) : (
            <NoteList key={String(inBin)} tag={tag} inBin={inBin} onOpen={setOpen} onTag={setTag} />
          )}
        </div>
      </div>
      {open && <NoteDialog path={open} onClose={() => setOpen(undefined)} />}
    </>
  );
}
