import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { Dialog } from "../ui/Dialog.tsx";
import { Form } from "../ui/Form.tsx";
import { Notice } from "../ui/Notice.tsx";
import { Select } from "../ui/Select.tsx";
import { ShareList } from "./ShareList.tsx";
import { type Audience, createShare, readersOf } from "./shares.ts";

const DAY_SECONDS = 86_400;
const AUDIENCES: Audience[] = ["org", "anyone"];
const DAYS: [string, string][] = [
  ["0", "Until I revoke it"],
  ["1", "For a day"],
  ["7", "For a week"],
  ["30", "For 30 days"],
];

interface Props {
  chatId: string;
  /** Whether an answer is under way, or waits. */
  isLive: boolean;
  onClose: () => void;
}

export function ShareDialog({ chatId, isLive, onClose }: Props) {
  const { org } = useAccount();
  const [audience, setAudience] = useState<Audience>("org");
  const [days, setDays] = useState("0");
  return (
    <Dialog
      title="Share this chat"
      detail="A link shows the questions and answers as they are now, without files, steps or your name."
      onClose={onClose}
    >
      {isLive && <Notice>The last answer has not ended. A link that you make now will never show it.</Notice>}
      <Form
        action="Make a link"
        onSubmit={() => createShare(chatId, audience, Number(days) * DAY_SECONDS || null)}
      >
        <div className="toolbar">
          <Select
            label="Who can read it"
            options={AUDIENCES.map((each) => [each, readersOf(each, org)])}
            value={audience}
            onChange={(value) => setAudience(value as Audience)}
          />
          <Select label="How long it works" options={DAYS} value={days} onChange={setDays} />
        </div>
      </Form>
      <ShareList chatId={chatId} />
    </Dialog>
  );
}
