import { useState } from "react";
import { moment } from "../../lib/format.ts";
import { AddButton } from "../../ui/AddButton.tsx";
import { Button } from "../../ui/Button.tsx";
import { Form } from "../../ui/Form.tsx";
import { TextField } from "../../ui/fields.tsx";
import { Listed, RowText } from "../../ui/Listed.tsx";
import { SearchField } from "../../ui/SearchField.tsx";
import { useOrg, useUserName } from "../org.ts";
import { UserPanel } from "./UserPanel.tsx";
import { changeUser, keyOf, type Member, useUsers } from "./users.ts";

export default function PeoplePage() {
  const [search, setSearch] = useState("");
  const [opened, setOpened] = useState<Member>();
  const list = useUsers(search);
  const nameOf = useUserName();
  const users = list.data ?? [];
  return (
    <>
      <div className="toolbar filters">
        <SearchField label="Search users" value={search} onChange={setSearch} />
        <AddButton label="Add a user">
          {(close) => (
            <NewUser
              onAdded={(user) => {
                close();
                setOpened(user);
              }}
            />
          )}
        </AddButton>
      </div>
      <Listed label="Users" list={list} nothing={search ? "No user matches." : "There are no users yet."}>
        {(user) => (
          <li key={keyOf(user)}>
            <RowText
              facts={[
                user.last_seen_at ? `last seen ${moment(user.last_seen_at)}` : "not seen yet",
                user.groups.length > 0 && `groups: ${user.groups.join(", ")}`,
              ]}
            >
              <strong>{nameOf(user.id, user.org)}</strong>{" "}
              {user.disabled && <span className="tag failed">disabled</span>}
            </RowText>
            <Button aria-label={`Manage ${nameOf(user.id, user.org)}`} onClick={() => setOpened(user)}>
              Manage
            </Button>
          </li>
        )}
      </Listed>
      {opened && (
        <UserPanel
          user={users.find((user) => keyOf(user) === keyOf(opened)) ?? opened}
          knownGroups={[...new Set(users.flatMap(({ org, groups }) => (org === opened.org ? groups : [])))]}
          onChange={setOpened}
        />
      )}
    </>
  );
}

function NewUser({ onAdded }: { onAdded: (user: Member) => void }) {
  const org = useOrg() || null;
  const [name, setName] = useState("");
  return (
    <Form action="Add" onSubmit={() => changeUser({ id: name.trim(), org }, {}).then(onAdded)}>
      <TextField
        label="Name"
        hint={`They will be in ${org ?? "no organisation"}. Someone who signs in through an identity service is added by doing so.`}
        required
        pattern=".*\S.*"
        value={name}
        onChange={setName}
      />
    </Form>
  );
}
