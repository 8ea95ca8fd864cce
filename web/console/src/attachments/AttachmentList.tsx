import { useQuery } from "@tanstack/react-query";
import { type Attachment, downloadAttachment } from "anabranch-client";
import { useCallback } from "react";
import { connection } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { bytes } from "../lib/format.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import "./attachments.css";

/** The pictures that every browser draws, and in which nothing can run. */
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

interface Props {
  attachments: Attachment[];
  /** With this, each can be removed. */
  onChange?: (attachments: Attachment[]) => void;
}

export function AttachmentList({ attachments, onChange }: Props) {
  if (!attachments.length) return null;
  return (
    <ul className="attachments" aria-label="Attachments">
      {attachments.map((attachment) => {
        const { id, name, size, media_type } = attachment;
        const remove = () => onChange?.(attachments.filter((each) => each !== attachment));
        return (
          <li key={id} className="attachment">
            <Button
              className="file"
              title={`Save ${name}`}
              onClick={() => saveFile(`/v1/attachments/${id}`, name)}
            >
              {PICTURE_TYPES.includes(media_type) ? <Thumbnail {...attachment} /> : <Icon name="note" />}
              <span className="clipped">{name}</span> <span className="size">{bytes(size)}</span>
            </Button>
            {onChange && <IconButton icon="close" label={`Remove ${name}`} onClick={remove} />}
          </li>
        );
      })}
    </ul>
  );
}

function Thumbnail({ id, media_type: type }: Attachment) {
  const { data: picture } = useQuery({
    queryKey: ["attachment", id],
    queryFn: async ({ signal }) => new Blob([await downloadAttachment(connection, id, signal)], { type }),
    staleTime: "static",
  });
  const draw = useCallback(
    (image: HTMLImageElement) => {
      const address = URL.createObjectURL(picture as Blob);
      image.src = address;
      return () => URL.revokeObjectURL(address);
    },
    [picture],
  );
  return <span className="thumbnail">{picture ? <img ref={draw} alt="" /> : <Icon name="image" />}</span>;
}
