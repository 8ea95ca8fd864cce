import type { Memory } from "anabranch-client";
import { chosenModel, useAccount, useModel } from "../lib/account.ts";
import { Icon } from "../ui/Icon.tsx";
import { IconButton } from "../ui/IconButton.tsx";
import { attempt } from "../ui/Toasts.tsx";
import { setDraft, useDraft } from "./drafts.ts";
import { MemoryBar } from "./MemoryBar.tsx";
import { MessageInput } from "./MessageInput.tsx";
import type { OpenChat } from "./OpenChat.ts";

interface Props {
  chat: OpenChat;
  ready: boolean;
  live: boolean;
  memory: Memory | null | undefined;
}

export function Composer({ chat, ready, live, memory }: Props) {
  const draft = useDraft(chat);
  const { models } = useAccount();
  const model = useModel();
  const canSend = ready && !live && draft.trim() !== "";
  const stop = () => attempt(() => chat.stop());
  const submit = () => {
    if (!canSend) return;
    setDraft(chat, "");
    chat.ask(draft, model?.id);
  };
  return (
    <div className="composer">
      <MessageInput
        label="Message"
        value={draft}
        onChange={(text) => setDraft(chat, text)}
        onSubmit={submit}
        onEscape={stop}
      />
      <div className="composer-tools">
        <label className="model-select">
          <select
            aria-label="Model"
            value={model?.id}
            onChange={(event) => chosenModel.put(event.target.value)}
          >
            {models.map(({ id }) => (
              <option key={id}>{id}</option>
            ))}
          </select>
          <Icon name="down" />
        </label>
        {memory && <MemoryBar memory={memory} />}
        <IconButton
          className="send"
          icon={live ? "stop" : "send"}
          label={live ? "Stop" : "Send"}
          aria-disabled={!live && !canSend}
          onClick={live ? stop : submit}
        />
      </div>
    </div>
  );
}
