import { useState } from "react";
import { Button } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Form } from "../ui/Form.tsx";
import { toast } from "../ui/toast.ts";
import { Difference } from "./Difference.tsx";
import { lastSeen, type OpenAgent, publish, type Version } from "./versions.ts";

/** Publishes a version, or rolls back to it, once the admin has seen what that changes for members. */
export function PublishButton({ agent, version }: { agent: OpenAgent; version: Version }) {
  const [asking, setAsking] = useState(false);
  // The dialog follows another admin's change, which this admin may not notice before they confirm.
  const [seenAtOpening, setSeenAtOpening] = useState<number>();
  const { name, published } = agent;
  const number = version.version;
  const isOlder = published !== undefined && number < published.version;
  const action = isOlder ? "Roll back" : "Publish";
  const title = `${isOlder ? "Roll back to" : "Publish"} version ${number}`;
  const ask = () => {
    setSeenAtOpening(lastSeen(agent));
    setAsking(true);
  };
  const confirm = async () => {
    await publish(agent, number, seenAtOpening ?? lastSeen(agent)).finally(() => setSeenAtOpening(undefined));
    setAsking(false);
    toast(`Members now have version ${number} of ${name}.`);
  };
  return (
    <>
      <Button aria-label={title} onClick={ask}>
        {action}
      </Button>
      {asking && (
        <Dialog
          title={`${title}?`}
          detail={`This is how it differs from ${published ? `version ${published.version}` : "its base"}. It holds from each member's next question.`}
          onClose={() => setAsking(false)}
        >
          <Form action={action} onSubmit={confirm}>
            <Difference before={published} after={version} />
          </Form>
        </Dialog>
      )}
    </>
  );
}
