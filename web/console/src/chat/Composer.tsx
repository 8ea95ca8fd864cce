import { chosenModel, useAccount } from "../lib/account.ts";
import { IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { attempt } from "../ui/toast.ts";
import { useChoices } from "./choices.ts";
import { setDraft, useDraft } from "./drafts.ts";
import { MemoryBar } from "./MemoryBar.tsx";
import { MessageInput } from "./MessageInput.tsx";
import type { OpenChat } from "./OpenChat.ts";

interface Props {
  chat: OpenChat;
  ready: boolean;
  live: boolean;
}

export function Composer({ chat, ready, live }: Props) {
  const draft = useDraft(chat);
  const { models } = useAccount();
  const choices = useChoices();
  const canSend = ready && !live && draft.trim() !== "";
  const stop = () => void attempt(chat.stop());
  const submit = () => {
    if (!canSend) return;
    setDraft(chat, "");
    chat.ask(draft, choices);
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
            value={choices.model}
            onChange={(event) => chosenModel.put(event.target.value)}
          >
            {models.map(({ id }) => (
              <option key={id}>{id}</option>
            ))}
          </select>
          <Icon name="down" />
        </label>
        {chat.id && <MemoryBar chatId={chat.id} model={choices.model} />}
        <IconButton
          className="send"
          icon={live ? "stop" : "send"}
          label={live ? "Stop" : "Send"}
          disabled={!live && !canSend}
          onClick={live ? stop : submit}
        />
      </div>
    </div>
  );
}
