import { IconButton } from "../ui/Button.tsx";
import { Notice } from "../ui/Notice.tsx";
import { dismiss, type Upload } from "./uploading.ts";

/** The files that are still being sent or read, and those that have met a problem. */
export function Uploads({ uploads }: { uploads: Upload[] }) {
  if (!uploads.length) return null;
  return (
    <ul className="attachment-uploads" aria-label="Uploads">
      {uploads.map((upload) => {
        const { id, name, problem } = upload;
        const label = `${problem ? "Dismiss" : "Cancel"} ${name}`;
        const close = <IconButton icon="close" label={label} onClick={() => dismiss(upload)} />;
        return (
          <li key={id}>
            {problem ? (
              <Notice problem action={close}>
                <strong>{name}</strong>: {problem}
              </Notice>
            ) : (
              <div className="attachment">
                <span className="spinner" />
                <span className="clipped">{name}</span>
                {close}
              </div>
            )}
          </li>
        );
      })}
    </ul>
  );
}
