import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { withQuery } from "../../lib/api.ts";
import { useGet } from "../../lib/queries.ts";
import { useSettled } from "../../lib/useSettled.ts";
import { Meters } from "../../limits/Meters.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { Notice } from "../../ui/Notice.tsx";
import { SearchField } from "../../ui/SearchField.tsx";
import { useOrgField } from "../useOrgField.tsx";
import { LimitsForm, type SetLimits } from "./LimitsForm.tsx";
import "./limitsPage.css";

export default function LimitsPage() {
  const account = useAccount();
  const { org: namedOrg, orgField } = useOrgField();
  const [typed, setTyped] = useState("");
  const user = useSettled(typed.trim());
  const org = account.org ?? namedOrg;
  const path = user
    ? withQuery(`/v1/users/${encodeURIComponent(user)}/limits`, { org })
    : `/v1/orgs/${encodeURIComponent(org)}/limits`;
  return (
    <>
      <div className="toolbar filters">
        {orgField}
        <SearchField label="User" value={typed} onChange={setTyped} />
      </div>
      {user || org ? (
        <Limits key={path} {...{ path, user, org }} />
      ) : (
        <p className="card nothing">Type the whole name of an organisation or a user, or of both.</p>
      )}
    </>
  );
}

function Limits({ path, user, org }: { path: string; user: string; org: string }) {
  const { operator } = useAccount();
  const limits = useGet<SetLimits>("limits", path);
  const ofUser = operator
    ? "These take the place of the server's own settings. An organisation's limits still hold."
    : "These can only lower what the user has. The organisation's limits still hold.";
  return (
    <>
      <h2 className="section-title">
        {user ? `The user ${user}${org && ` in ${org}`}` : `The organisation ${org}`}
      </h2>
      <Loaded query={limits}>
        {(data) => (
          <div className="limits">
            <Meters limits={data.in_force} />
            {user || operator ? (
              <LimitsForm path={path} limits={data} detail={user ? ofUser : "All its members share these."} />
            ) : (
              <Notice>
                Whoever runs this server sets these. To set a member's limits, type their name above.
              </Notice>
            )}
          </div>
        )}
      </Loaded>
    </>
  );
}
