import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { Button } from "../ui/Button.tsx";
import { FilePicker } from "../ui/FilePicker.tsx";
import { Icon } from "../ui/Icon.tsx";
import { attempt } from "../ui/toast.ts";
import { useDrop } from "../ui/useDrop.ts";
import { droppedFiles, type NamedFile } from "./dropped.ts";
import { tagsIn } from "./notes.ts";
import { upload } from "./uploads.ts";

export function Upload() {
  const { admin } = useAccount();
  const [tags, setTags] = useState("");
  const take = (files: NamedFile[]) => upload(files, tagsIn(tags), admin);
  const dragging = useDrop((transfer) => attempt(droppedFiles(transfer).then(take)));
  return (
    <section className={dragging ? "upload dragging" : "upload"} aria-label="Upload">
      <span className="upload-mark">
        <Icon name="upload" />
      </span>
      <div>
        <strong>Drop files or folders here</strong>
        <p className="muted">Markdown, text, PDF, Word, HTML and more</p>
      </div>
      <div className="toolbar">
        <input
          className="field"
          aria-label="Tags for the upload"
          placeholder="Tags, with commas"
          value={tags}
          onChange={(event) => setTags(event.target.value)}
        />
        <Picker onPick={take} folder />
        <Picker onPick={take} />
      </div>
    </section>
  );
}

function Picker({ folder, onPick }: { folder?: boolean; onPick: (files: NamedFile[]) => Promise<void> }) {
  const pick = (files: File[]) => {
    const named = files.map((file) => ({ path: file.webkitRelativePath || file.name, file }));
    void attempt(onPick(named.filter(({ path }) => !path.includes("/."))));
  };
  return (
    <FilePicker multiple folder={folder} onPick={pick}>
      {(open) => (
        <Button className={folder ? "button" : "button primary"} onClick={open}>
          {folder ? "Choose a folder" : "Choose files"}
        </Button>
      )}
    </FilePicker>
  );
}
