import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { useGet } from "../../lib/queries.ts";
import { Meters } from "../../limits/Meters.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { Notice } from "../../ui/Notice.tsx";
import { orgPath, useOrg } from "../org.ts";
import { UserPicker } from "../people/UserPicker.tsx";
import { keyOf, type UserId, userPath } from "../people/users.ts";
import { LimitsForm, type SetLimits } from "./LimitsForm.tsx";
import "./limitsPage.css";

export default function LimitsPage() {
  const org = useOrg();
  const [user, setUser] = useState<UserId>();
  return (
    <>
      <div className="toolbar filters">
        <UserPicker none={org ? "The whole organisation" : "Choose a user"} value={user} onChange={setUser} />
      </div>
      {user || org ? (
        <Limits key={user && keyOf(user)} user={user} org={user ? user.org : org} />
      ) : (
        <p className="card nothing">Choose an organisation or a user above.</p>
      )}
    </>
  );
}

function Limits({ user, org }: { user: UserId | undefined; org: string | null }) {
  const { operator } = useAccount();
  const path = user ? userPath(user, "/limits") : `${orgPath(org ?? "")}/limits`;
  const limits = useGet<SetLimits>("limits", path);
  const ofUser = operator
    ? "These take the place of the server's own settings. An organisation's limits still hold."
    : "These can only lower what the user has. The organisation's limits still hold.";
  return (
    <>
      <h2 className="section-title">
        {user ? `The user ${user.id}${org ? ` in ${org}` : ""}` : `The organisation ${org}`}
      </h2>
      <Loaded query={limits}>
        {(data) => (
          <div className="side-by-side">
            <Meters limits={data.in_force} />
            {user || operator ? (
              <LimitsForm
                {...{ path, org }}
                limits={data}
                detail={user ? ofUser : "All its members share these."}
              />
            ) : (
              <Notice>
                Whoever runs this server sets these. To set a member's limits, choose them above.
              </Notice>
            )}
          </div>
        )}
      </Loaded>
    </>
  );
}
