import { useState } from "react";
import { useSettled } from "../lib/useSettled.ts";
import { Choice } from "../ui/Choice.tsx";
import { SearchField } from "../ui/SearchField.tsx";
import { IndexStatus } from "./IndexStatus.tsx";
import { NoteDialog } from "./NoteDialog.tsx";
import { NoteList, type Which } from "./NoteList.tsx";
import { SearchResults } from "./SearchResults.tsx";
import { TagList } from "./TagList.tsx";
import { Upload } from "./Upload.tsx";
import { UploadResults } from "./UploadResults.tsx";
import "./notes.css";

const WHICH: [Which, string][] = [
  ["current", "All"],
  ["failed", "Unreadable"],
  ["deleted", "Deleted"],
];

export default function NotesPage() {
  const [query, setQuery] = useState("");
  const [name, setName] = useState("");
  const [tag, setTag] = useState<string>();
  const [which, setWhich] = useState<Which>("current");
  const [open, setOpen] = useState<string>();
  const [search, namePart] = [useSettled(query.trim()), useSettled(name.trim())];
  return (
    <>
      <Upload />
      <UploadResults />
      <div className="toolbar note-filters">
        <SearchField label="Search inside notes" value={query} onChange={setQuery} />
        {!search && <SearchField label="Filter by name" value={name} onChange={setName} />}
        {!search && <Choice label="Which notes" options={WHICH} value={which} onChange={setWhich} />}
      </div>
      <TagList chosen={tag} onChoose={setTag} />
      <IndexStatus />
      {search ? (
        <SearchResults query={search} tag={tag} onOpen={setOpen} />
      ) : (
        <NoteList key={which} which={which} name={namePart} tag={tag} onOpen={setOpen} />
      )}
      {open && <NoteDialog path={open} onClose={() => setOpen(undefined)} />}
    </>
  );
}
