import type { Body, Reply } from "anabranch-client";
import { type ReactNode, useState } from "react";
import { connection, send, withQuery } from "../../lib/api.ts";
import { changed } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { CopyButton } from "../../ui/CopyButton.tsx";
import { Form } from "../../ui/Form.tsx";
import { CheckField, Hint, SelectField, TextField } from "../../ui/fields.tsx";
import { Notice } from "../../ui/Notice.tsx";
import type { UserId } from "../people/users.ts";

const DAY_SECONDS = 86_400;
const LIFETIMES: [days: string, text: string][] = [
  ["", "When it is revoked"],
  ["1", "In a day"],
  ["30", "In 30 days"],
  ["365", "In a year"],
];

/** Makes a key for `user`, and then shows it. `children` come first, and may be how the user is picked. */
export function KeyForm({ user, children }: { user: UserId | undefined; children?: ReactNode }) {
  const [name, setName] = useState("");
  const [days, setDays] = useState("");
  const [admin, setAdmin] = useState(false);
  const [made, setMade] = useState<Reply<"NewKey">>();
  const make = async () => {
    if (!user) throw new Error("Choose whose key it is.");
    const body: Body<"KeyCreate"> = {
      user: user.id,
      admin,
      name: name.trim() || null,
      expires_in: days ? Number(days) * DAY_SECONDS : null,
    };
    setMade(await send<Reply<"NewKey">>("POST", withQuery("/v1/keys", { org: user.org }), body));
    await changed("people");
  };
  if (made) {
    return (
      <>
        <Notice>Copy the key or its link now. It is not shown again.</Notice>
        <Secret label={`The key of ${made.user}`} value={made.key} copy="Copy the key" />
        <Secret label="Sign-in link" value={`${connection.url}#key=${made.key}`} copy="Copy the link" />
        <Button onClick={() => setMade(undefined)}>Make another</Button>
      </>
    );
  }
  const isOperator = user?.org === null;
  return (
    <Form action="Make the key" onSubmit={make}>
      {children}
      <TextField label="Label" placeholder="Such as laptop" maxLength={200} value={name} onChange={setName} />
      <SelectField label="Ends" options={LIFETIMES} value={days} onChange={setDays} />
      <CheckField
        label={isOperator ? "An operator's key, for every organisation" : "An admin's key"}
        value={admin}
        onChange={setAdmin}
      />
      <Hint>A key opens its user's chats and notes. The audit log says who made it.</Hint>
    </Form>
  );
}

function Secret({ label, value, copy }: { label: string; value: string; copy: string }) {
  return (
    <div className="labelled">
      <span aria-hidden="true">{label}</span>
      <div className="toolbar secret">
        <input
          className="field"
          aria-label={label}
          readOnly
          value={value}
          onFocus={({ target }) => target.select()}
        />
        <CopyButton text={value} label={copy} />
      </div>
    </div>
  );
}
