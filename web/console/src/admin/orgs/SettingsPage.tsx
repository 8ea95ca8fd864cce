import type { Body } from "anabranch-client";
import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { send } from "../../lib/api.ts";
import { changed, useGet } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { Dialog } from "../../ui/Dialog.tsx";
import { Form } from "../../ui/Form.tsx";
import { CheckField, TextField } from "../../ui/fields.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { confirmed } from "../../ui/Prompts.tsx";
import { toast } from "../../ui/toast.ts";
import { chosenOrg, type Org, orgPath, useOrg } from "../org.ts";

export default function SettingsPage() {
  const { operator } = useAccount();
  const org = useGet<Org>("people", orgPath(useOrg()));
  return (
    <Loaded query={org}>
      {(stored) => (
        <>
          <Settings stored={stored} />
          {operator && <Erasure org={stored.id} />}
        </>
      )}
    </Loaded>
  );
}

function Settings({ stored }: { stored: Org }) {
  // Only what was edited is kept and sent, so another admin's change to the rest stays.
  const [switches, setSwitches] = useState<Omit<Body<"OrgChange">, "retention_days">>({});
  const [days, setDays] = useState<string>();
  const shown = { ...stored, ...switches };
  const save = async () => {
    if (days && Number(days) < (stored.retention_days ?? Infinity)) {
      const effect = `Within the hour, every member's chats that were idle for over ${days} days are erased. They cannot be restored.`;
      if (!(await confirmed("Erase idle chats?", effect, "Save and erase"))) return;
    }
    const retention = days === undefined ? {} : { retention_days: days ? Number(days) : null };
    await send("PUT", orgPath(stored.id), { ...switches, ...retention });
    toast("The settings are saved.");
    await Promise.all([changed("people"), changed("account")]);
    setSwitches({});
    setDays(undefined);
  };
  return (
    <section className="card padded" aria-label="Settings">
      <Form action="Save" onSubmit={save}>
        <CheckField
          label="Allow links for anyone"
          hint="While this is off, every shared link opens only for members."
          value={shown.public_shares}
          onChange={(public_shares) => setSwitches({ ...switches, public_shares })}
        />
        <CheckField
          label="Let admins inspect any answer"
          hint="Otherwise they see only the answers that a member shares when rating them. Each look is in the audit log."
          value={shown.support_access}
          onChange={(support_access) => setSwitches({ ...switches, support_access })}
        />
        <TextField
          label="Days to keep idle chats"
          hint="Chats that were idle for longer are erased. Notes stay."
          type="number"
          min={0.01}
          max={36_500}
          step="any"
          placeholder="As the server is set"
          value={days ?? String(stored.retention_days ?? "")}
          onChange={setDays}
        />
      </Form>
    </section>
  );
}

function Erasure({ org }: { org: string }) {
  const [asking, setAsking] = useState(false);
  const [typed, setTyped] = useState("");
  const erase = async () => {
    if (typed.trim() !== org) throw new Error("That is not this organisation's id.");
    await send("DELETE", orgPath(org));
    toast(`${org} is erased.`);
    chosenOrg.put("");
    location.hash = "#/orgs";
    await changed("people");
  };
  return (
    <section className="card padded" aria-label="Erasure">
      <p className="muted">
        Erasing removes its users, chats, notes and keys for good. Its usage loses its names, so save the last
        bill first.
      </p>
      <Button onClick={() => setAsking(true)}>Erase this organisation</Button>
      {asking && (
        <Dialog shape="prompt" title={`Erase ${org}?`} onClose={() => setAsking(false)}>
          <Form action="Erase" onSubmit={erase}>
            <TextField
              label="Type its id to confirm"
              hint="This cannot be undone."
              value={typed}
              onChange={setTyped}
            />
          </Form>
        </Dialog>
      )}
    </section>
  );
}
