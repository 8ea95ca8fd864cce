import { useState } from "react";
import { LoadFailure } from "../../ui/Loaded.tsx";
import { SearchField } from "../../ui/SearchField.tsx";
import { Select } from "../../ui/Select.tsx";
import { useUserName } from "../org.ts";
import { keyOf, type UserId, useUsers } from "./users.ts";

interface Props {
  /** The text of the choice that names no user. */
  none: string;
  value: UserId | undefined;
  onChange: (user: UserId | undefined) => void;
}

/** A list of the users, with a search where they are too many for it. */
export function UserPicker({ none, value, onChange }: Props) {
  const [search, setSearch] = useState("");
  const list = useUsers(search);
  const nameOf = useUserName();
  const users = new Map([...(list.data ?? []), ...(value ? [value] : [])].map((user) => [keyOf(user), user]));
  const options = [...users].map(([key, { id, org }]): [string, string] => [key, nameOf(id, org)]);
  return (
    <>
      <Select
        label="User"
        options={[["", none], ...options]}
        value={value ? keyOf(value) : ""}
        onChange={(key) => onChange(users.get(key))}
      />
      {(list.hasNextPage || search) && (
        <SearchField label="Narrow the list of users" value={search} onChange={setSearch} />
      )}
      {list.error && <LoadFailure error={list.error} />}
    </>
  );
}
