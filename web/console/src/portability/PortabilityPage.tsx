import { useMutation, useMutationState, useQuery } from "@tanstack/react-query";
import type { Page } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { queryClient, resource } from "../lib/queries.ts";
import { warnBeforeLeaving } from "../lib/session.ts";
import { Button } from "../ui/Button.tsx";
import { FilePicker } from "../ui/FilePicker.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import { JobRow } from "./JobRow.tsx";
import { type Job, startExport, startImport } from "./jobs.ts";
import "./portability.css";

const UPLOAD = { mutationKey: ["import"] };

warnBeforeLeaving(() => queryClient.isMutating(UPLOAD) > 0);

export default function PortabilityPage() {
  const { mutate: upload } = useMutation({ ...UPLOAD, mutationFn: startImport });
  // An upload goes on while the user is on another page, and its outcome is found again here.
  const lastUpload = useMutationState({ filters: UPLOAD }).at(-1);
  const isUploading = lastUpload?.status === "pending";
  const jobs = useQuery({
    ...resource<Page<Job>>("jobs", "/v1/jobs"),
    select: (page) => ({ ...page, items: page.items.filter((job) => job.kind !== "replay") }),
  });

  return (
    <>
      <div className="offers">
        <section className="card">
          <h2>Export</h2>
          <p className="muted">
            One ZIP of your chats with all their versions, your notes and your attachments.
          </p>
          <Button onClick={startExport}>
            <Icon name="download" /> Start an export
          </Button>
        </section>
        <section className="card">
          <h2>Import</h2>
          <p className="muted">
            An export from Anabranch, ChatGPT or Claude, as ZIP or JSON. It adds, and overwrites nothing.
          </p>
          <FilePicker accept=".zip,.json" onPick={([file]) => file && upload(file)}>
            {(open) => (
              <Button disabled={isUploading} onClick={open}>
                <Icon name="upload" /> Choose a file
              </Button>
            )}
          </FilePicker>
        </section>
      </div>
      {isUploading && <Notice>Keep this tab open until the file has been sent.</Notice>}
      {lastUpload?.error && <Notice problem>The file was not imported. {explain(lastUpload.error)}</Notice>}
      <Loaded query={jobs}>
        {({ items }) =>
          items.length ? (
            <ul className="card rows jobs" aria-label="Exports and imports">
              {items.map((job) => (
                <JobRow key={job.id} job={job} />
              ))}
            </ul>
          ) : (
            <p className="card nothing">Your exports and imports will be listed here.</p>
          )
        }
      </Loaded>
    </>
  );
}
