import { useState } from "react";
import { AddButton } from "../../ui/AddButton.tsx";
import { UserPicker } from "../people/UserPicker.tsx";
import type { UserId } from "../people/users.ts";
import { KeyForm } from "./KeyForm.tsx";
import { KeyList } from "./KeyList.tsx";

export default function KeysPage() {
  const [user, setUser] = useState<UserId>();
  return (
    <>
      <div className="toolbar filters">
        <UserPicker none="All users" value={user} onChange={setUser} />
        <AddButton label="Make a key">
          {() => (
            <KeyForm user={user}>
              <UserPicker none="Choose a user" value={user} onChange={setUser} />
            </KeyForm>
          )}
        </AddButton>
      </div>
      <KeyList user={user} />
    </>
  );
}
