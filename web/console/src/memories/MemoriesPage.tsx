import type { Reply } from "anabranch-client";
import { useState } from "react";
import { send } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { changed, useList } from "../lib/queries.ts";
import { AddButton } from "../ui/AddButton.tsx";
import { IconButton } from "../ui/Button.tsx";
import { Form } from "../ui/Form.tsx";
import { TextField } from "../ui/fields.tsx";
import { Listed, RowText } from "../ui/Listed.tsx";
import { confirmed } from "../ui/Prompts.tsx";

type Memory = Reply<"Memory">;

export default function MemoriesPage() {
  const list = useList<Memory>("memories", "/v1/memories");
  return (
    <>
      <div className="toolbar">
        <p className="lead">
          Agents that can remember are told these facts in all your chats but private ones.
        </p>
        <AddButton label="New memory">{(close) => <MemoryForm onSaved={close} />}</AddButton>
      </div>
      <Listed label="Memories" list={list} nothing="Nothing is remembered about you.">
        {(memory) => (
          <li key={memory.id}>
            <RowText facts={[moment(memory.created_at), memory.message_id && "from a chat"]}>
              <p className="verbatim" dir="auto">
                {memory.text}
              </p>
            </RowText>
            <IconButton icon="bin" label={`Forget ${memory.text}`} onClick={() => forget(memory)} />
          </li>
        )}
      </Listed>
    </>
  );
}

function MemoryForm({ onSaved }: { onSaved: () => void }) {
  const [text, setText] = useState("");
  const save = async () => {
    await send("POST", "/v1/memories", { text });
    await changed("memories");
    onSaved();
  };
  return (
    <Form action="Save" onSubmit={save}>
      <TextField label="What to remember" rows={3} value={text} onChange={setText} />
    </Form>
  );
}

async function forget({ id, text }: Memory): Promise<void> {
  if (!(await confirmed("Forget this?", text, "Forget for good"))) return;
  await send("DELETE", `/v1/memories/${id}`);
  await changed("memories");
}
