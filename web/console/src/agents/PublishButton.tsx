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
  const { name, published } = agent;
  const number = version.version;
  const isOlder = published !== undefined && number < published.version;
  const action = isOlder ? "Roll back" : "Publish";
  const title = `${isOlder ? "Roll back to" : "Publish"} version ${number}`;
  const confirm = async () => {
    await publish(agent, number, lastSeen(agent));
    setAsking(false);
    toast(`Members now have version ${number} of ${name}.`);
  };
  return (
    <>
      <Button aria-label={title} onClick={() => setAsking(true)}>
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
