import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { send } from "../../lib/api.ts";
import { changed } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { Dialog } from "../../ui/Dialog.tsx";
import { Form } from "../../ui/Form.tsx";
import { Hint } from "../../ui/fields.tsx";
import { NameList } from "../../ui/NameList.tsx";
import { Notice } from "../../ui/Notice.tsx";
import { confirmed } from "../../ui/Prompts.tsx";
import { toast } from "../../ui/toast.ts";
import { KeyForm } from "../keys/KeyForm.tsx";
import { KeyList } from "../keys/KeyList.tsx";
import { changeUser, type Member, userPath } from "./users.ts";

const DISABLING =
  "They are signed out, their answers stop, their schedules pause and their shared links close. Their chats and notes stay. Keys that they made for others go on working.";
const ERASING = "Their chats, notes and keys are erased. This cannot be undone.";

interface Props {
  user: Member;
  knownGroups: string[];
  /** Gets the user after a change, or nothing when the panel closes. */
  onChange: (user?: Member) => void;
}

export function UserPanel({ user, knownGroups, onChange }: Props) {
  const account = useAccount();
  const [groups, setGroups] = useState<string[]>();
  const isSelf = account.user_id === user.id && account.org === user.org;

  const saveGroups = async () => {
    onChange(await changeUser(user, { groups: groups ?? user.groups }));
    setGroups(undefined);
    toast("The groups are saved.");
  };
  const enable = async () => onChange(await changeUser(user, { disabled: false }));
  const disable = async () => {
    if (await confirmed(`Disable ${user.id}?`, DISABLING, "Disable"))
      onChange(await changeUser(user, { disabled: true }));
  };
  const erase = async () => {
    if (!(await confirmed(`Erase ${user.id}?`, ERASING, "Erase"))) return;
    await send("DELETE", userPath(user));
    await changed("people");
    onChange();
    toast(`The chats, notes and keys of ${user.id} are erased.`);
  };
  return (
    <Dialog
      title={user.id}
      detail={user.org ? `In ${user.org}` : "In no organisation"}
      onClose={() => onChange()}
    >
      {user.disabled && (
        <Notice action={<Button onClick={enable}>Enable</Button>}>
          This user is disabled. Their keys and links work again once they are enabled.
        </Notice>
      )}
      {!isSelf && (
        <div className="toolbar">
          {!user.disabled && <Button onClick={disable}>Disable this user</Button>}
          <Button onClick={erase}>Erase this user</Button>
        </div>
      )}
      <h3 className="section-title">Groups</h3>
      <Form action="Save groups" onSubmit={saveGroups}>
        <NameList
          key={user.groups.join()}
          label="Groups"
          known={knownGroups}
          another="A new group"
          value={groups ?? user.groups}
          onChange={setGroups}
        />
        <Hint>Groups decide which shared notes they may read. Those from an identity service count too.</Hint>
      </Form>
      <h3 className="section-title">Keys</h3>
      <KeyList user={user} />
      <h3 className="section-title">A new key</h3>
      <KeyForm user={user} />
    </Dialog>
  );
}
