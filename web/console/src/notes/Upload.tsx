import { ChatError } from "anabranch-client";
import { useEffect, useEffectEvent, useRef, useState } from "react";
import { noteChanges } from "../lib/changes.ts";
import { count } from "../lib/format.ts";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";
import { attempt, toast } from "../ui/Toasts.tsx";
import { droppedFiles, type NamedFile } from "./dropped.ts";
import { uploadNote } from "./notes.ts";

export function Upload() {
  const picker = useRef<HTMLInputElement>(null);
  const [tags, setTags] = useState("");
  const [waiting, setWaiting] = useState(0);
  const [refusals, setRefusals] = useState<string[]>([]);

  const upload = async (files: NamedFile[]) => {
    const tagList = tags.split(/[,，]/).map((tag) => tag.trim());
    let stored = 0;
    setRefusals([]);
    setWaiting((left) => left + files.length);
    for (const { path, file } of files) {
      try {
        await uploadNote(path, file, tagList);
        stored++;
      } catch (cause) {
        setRefusals((earlier) => [...earlier, `${path}: ${ChatError.from(cause).message}`]);
      }
      setWaiting((left) => left - 1);
    }
    noteChanges.announce();
    if (stored) toast({ text: `Uploaded ${count(stored, "note")}.` });
  };
  const dragging = useDrop((transfer) => attempt(async () => upload(await droppedFiles(transfer))));

  return (
    <>
      <section className={dragging ? "upload dragging" : "upload"} aria-label="Upload">
        <span className="upload-mark">{waiting ? <span className="spinner" /> : <Icon name="upload" />}</span>
        <div>
          <strong>
            {waiting ? `Uploading, ${count(waiting, "file")} to go` : "Drop files or folders here"}
          </strong>
          <p className="muted">Markdown, text, PDF, Word or HTML</p>
        </div>
        <div className="toolbar">
          <input
            className="field"
            aria-label="Tags for the upload"
            placeholder="Tags, with commas"
            value={tags}
            onChange={(event) => setTags(event.target.value)}
          />
          <button type="button" className="button primary" onClick={() => picker.current?.click()}>
            Choose files
          </button>
        </div>
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ target }) => {
            void upload([...(target.files ?? [])].map((file) => ({ path: file.name, file })));
            target.value = "";
          }}
        />
      </section>
      {refusals.length > 0 && (
        <Notice problem>
          <span className="refusals">{refusals.join("\n")}</span>
        </Notice>
      )}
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
