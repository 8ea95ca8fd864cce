import type { Agent } from "anabranch-client";
import { useState } from "react";
import { useAgents } from "../admin/catalogue.ts";
import { useOrg } from "../admin/org.ts";
import { useRoute } from "../lib/route.ts";
import { AddButton } from "../ui/AddButton.tsx";
import { Form } from "../ui/Form.tsx";
import { SelectField, TextField } from "../ui/fields.tsx";
import { RowText } from "../ui/Listed.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { named } from "../ui/Select.tsx";
import { AgentPage } from "./AgentPage.tsx";
import { agentAddress } from "./address.ts";
import { saveDraft } from "./versions.ts";
import "./agents.css";

export default function AgentsPage() {
  const { id: name } = useRoute();
  const org = useOrg();
  return (
    <Loaded query={useAgents(org)}>
      {(agents) =>
        name ? <AgentPage key={name} {...{ org, name, agents }} /> : <List {...{ org, agents }} />
      }
    </Loaded>
  );
}

function List({ org, agents }: { org: string; agents: Agent[] }) {
  return (
    <>
      <div className="toolbar filters">
        <p className="lead">
          {org
            ? "Members get a change only once you publish it."
            : "These are for the users who are in no organisation. Choose one above to see its agents."}
        </p>
        <AddButton label="Add an agent">{() => <NewAgent {...{ org, agents }} />}</AddButton>
      </div>
      <ul className="card rows wrapping-rows" aria-label="Agents">
        {agents.map(({ name, description, model, source, version, draft }) => (
          <li key={name}>
            <RowText facts={[description, model]}>
              <a href={agentAddress(name)}>{name}</a>
            </RowText>
            {draft && <span className="tag">draft {draft}</span>}
            {source === "file" && <span className="tag">the server's</span>}
            {source === "org" && version && <span className="tag done">version {version}</span>}
            {source === "org" && !version && <span className="tag failed">not in use</span>}
          </li>
        ))}
      </ul>
    </>
  );
}

function NewAgent({ org, agents }: { org: string; agents: Agent[] }) {
  const [name, setName] = useState("");
  const [base, setBase] = useState("default");
  const add = async () => {
    if (agents.some((each) => each.name === name))
      throw new Error(`There is already an agent named ${name}.`);
    await saveDraft({ org, name }, { base }, 0);
    location.hash = agentAddress(name);
  };
  return (
    <Form action="Add" onSubmit={add}>
      <TextField
        label="Name"
        hint="Letters, digits, - and _, without spaces."
        required
        pattern="[A-Za-z0-9_\-]+"
        maxLength={48}
        value={name}
        onChange={setName}
      />
      <SelectField
        label="Based on"
        hint="It starts as this agent, and can never do more."
        options={named(agents.filter(({ version }) => version).map((each) => each.name))}
        value={base}
        onChange={setBase}
      />
    </Form>
  );
}
