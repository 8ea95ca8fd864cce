import { useState } from "react";
import { send } from "../../lib/api.ts";
import { count, moment } from "../../lib/format.ts";
import { changed } from "../../lib/queries.ts";
import { AddButton } from "../../ui/AddButton.tsx";
import { Button } from "../../ui/Button.tsx";
import { Form } from "../../ui/Form.tsx";
import { TextField } from "../../ui/fields.tsx";
import { RowText } from "../../ui/Listed.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { SearchField } from "../../ui/SearchField.tsx";
import { chosenOrg, type Org, orgPath, useOrgs } from "../org.ts";

export default function OrgsPage() {
  const [search, setSearch] = useState("");
  const orgs = useOrgs();
  const matches = ({ id }: Org) => id.toLowerCase().includes(search.trim().toLowerCase());
  return (
    <>
      <div className="toolbar filters">
        <SearchField label="Search organisations" value={search} onChange={setSearch} />
        <AddButton label="Add an organisation">{() => <NewOrg />}</AddButton>
      </div>
      <Loaded query={orgs}>
        {(all) =>
          all.some(matches) ? (
            <ul className="card rows wrapping-rows" aria-label="Organisations">
              {all.filter(matches).map((org) => (
                <Row key={org.id} {...org} />
              ))}
            </ul>
          ) : (
            <p className="card nothing">
              {search ? "No organisation matches." : "There are no organisations yet."}
            </p>
          )
        }
      </Loaded>
    </>
  );
}

function open(org: string): void {
  chosenOrg.put(org);
  location.hash = "#/people";
}

function Row({ id, created_at, retention_days, public_shares, support_access }: Org) {
  const facts = [
    `since ${moment(created_at)}`,
    retention_days !== null && `keeps idle chats ${count(retention_days, "day")}`,
    !public_shares && "no public links",
    support_access && "admins may inspect any answer",
  ];
  return (
    <li>
      <RowText facts={facts}>
        <strong>{id}</strong>
      </RowText>
      <Button aria-label={`Open ${id}`} onClick={() => open(id)}>
        Open
      </Button>
    </li>
  );
}

function NewOrg() {
  const [id, setId] = useState("");
  const add = async () => {
    const org = await send<Org>("PUT", orgPath(id.trim()), {});
    await changed("people");
    open(org.id);
  };
  return (
    <Form action="Add" onSubmit={add}>
      <TextField
        label="Id"
        hint="It cannot be changed. With an identity service, it must be exactly what the tokens say."
        required
        pattern=".*\S.*"
        maxLength={128}
        value={id}
        onChange={setId}
      />
    </Form>
  );
}
