import { useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { useState } from "react";
import { getAll } from "../lib/api.ts";
import { Form } from "../ui/Form.tsx";
import { TextField } from "../ui/fields.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { NameList } from "../ui/NameList.tsx";
import { toast } from "../ui/toast.ts";
import { changeDetails, findNote, type NoteSummary, tagsIn } from "./notes.ts";

/** A form for a note's tags and URL, and for the readers of an organisation's note. */
export function NoteDetails({ path }: { path: string }) {
  const query = useQuery({
    queryKey: ["notes", "summary", path],
    queryFn: ({ signal }) => findNote(path, signal),
  });
  return (
    <Loaded query={query}>
      {(note) => (note ? <Fields note={note} /> : <p className="card nothing">This note is deleted.</p>)}
    </Loaded>
  );
}

function Fields({ note }: { note: NoteSummary }) {
  // A field that is left alone stays undefined, and so is not sent over what another device has stored.
  const [tags, setTags] = useState<string>();
  const [url, setUrl] = useState<string>();
  const [readers, setReaders] = useState<string[]>();
  const save = async () => {
    const tag = tags === undefined ? undefined : tagsIn(tags);
    const stored = await changeDetails(note.path, { tag, readers, url: url?.trim() });
    for (const reset of [setTags, setUrl, setReaders]) reset(undefined);
    const staysTagged = tag && stored.tags.length > tag.length;
    toast(staysTagged ? "Saved. The tags that are written in the file itself stay." : "Saved.");
  };
  return (
    <Form action="Save" onSubmit={save}>
      <TextField
        label="Tags"
        hint="With commas between them."
        value={tags ?? note.tags.join(", ")}
        onChange={setTags}
      />
      <TextField
        label="URL"
        type="url"
        hint="A citation of this note links to it."
        value={url ?? note.url ?? ""}
        onChange={setUrl}
      />
      {note.path.startsWith("@org/") && <Readers value={readers ?? note.readers} onChange={setReaders} />}
    </Form>
  );
}

function Readers({ value, onChange }: { value: string[]; onChange: (groups: string[]) => void }) {
  const { data: known = [] } = useQuery({
    queryKey: ["people", "groups"],
    async queryFn({ signal }) {
      const users = await getAll<Reply<"Member">>("/v1/users", signal);
      return users.flatMap(({ groups }) => groups).sort();
    },
  });
  return (
    <div className="labelled">
      <span aria-hidden="true">Readers</span>
      <NameList label="Readers" known={known} another="Another group" value={value} onChange={onChange} />
      <p className="muted hint">
        {value.length ? "Only these groups and admins can read it." : "Your whole organisation can read it."}
      </p>
    </div>
  );
}
