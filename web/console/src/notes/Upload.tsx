import { useEffect, useEffectEvent, useRef, useState } from "react";
import { useAccount } from "../lib/account.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { attempt } from "../ui/toast.ts";
import { droppedFiles, type NamedFile } from "./dropped.ts";
import { upload } from "./uploads.ts";

export function Upload() {
  const { admin } = useAccount();
  const [tags, setTags] = useState("");
  const tagList = tags.split(/[,，]/).map((tag) => tag.trim());
  const take = (files: NamedFile[]) => upload(files, tagList, admin);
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
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      <Button className={folder ? "button" : "button primary"} onClick={() => input.current?.click()}>
        {folder ? "Choose a folder" : "Choose files"}
      </Button>
      <input
        ref={input}
        type="file"
        multiple
        hidden
        {...(folder && { webkitdirectory: "" })}
        onChange={({ target }) => {
          const files = [...(target.files ?? [])].map((file) => ({
            path: file.webkitRelativePath || file.name,
            file,
          }));
          void attempt(onPick(files.filter(({ path }) => !path.includes("/."))));
          target.value = "";
        }}
      />
    </>
  );
}

/** Takes files dropped anywhere on the page, and tells whether some hover over it. */
function useDrop(onDrop: (transfer: DataTransfer) => void): boolean {
  const [dragging, setDragging] = useState(false);
  const handle = useEffectEvent((event: DragEvent) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    setDragging(event.type === "dragover");
    if (event.type === "drop") onDrop(event.dataTransfer);
  });
  useEffect(() => {
    const listening = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      addEventListener(type, (event) => handle(event), { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);
  return dragging;
}
