import type { Agent } from "anabranch-client";
import { useEffect, useState } from "react";
import { Button } from "../ui/Button.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { confirmed } from "../ui/Prompts.tsx";
import { toast } from "../ui/toast.ts";
import { cameToReplay } from "./address.ts";
import { Editor } from "./Editor.tsx";
import { History } from "./History.tsx";
import { Replay } from "./Replay.tsx";
import { type AgentId, lastSeen, type OpenAgent, useVersions, withdraw } from "./versions.ts";

const VIEWS = ["Edit", "Versions", "Replay"].map((name): [string, string] => [name, name]);

export function AgentPage({ org, name, agents }: AgentId & { agents: Agent[] }) {
  const [rated] = useState(cameToReplay.current);
  useEffect(() => cameToReplay.put(null), []);
  const [view, setView] = useState(rated ? "Replay" : "Edit");
  const listed = agents.find((each) => each.name === name);
  return (
    <Loaded query={useVersions({ org, name })}>
      {(versions) => {
        if (!listed && !versions.length)
          return <p className="card nothing">There is no agent named {name}.</p>;
        const published = versions.find((each) => each.published);
        const draft = versions.find((each) => each.version === listed?.draft);
        const agent = { org, name, agents, versions, published, draft };
        return (
          <>
            <div className="toolbar filters">
              <div className="row-text agent-title">
                <h2 className="section-title">{name}</h2>
                <p className="muted">{stateOf(agent, listed)}</p>
              </div>
              <Choice label="View" options={VIEWS} value={view} onChange={setView} />
              {(published || draft) && <Button onClick={() => askToWithdraw(agent)}>Withdraw</Button>}
            </div>
            {view === "Edit" && <Editor agent={agent} />}
            {view === "Versions" && <History agent={agent} />}
            {view === "Replay" && <Replay agent={agent} cameFor={rated} />}
          </>
        );
      }}
    </Loaded>
  );
}

function stateOf({ published, draft }: OpenAgent, listed: Agent | undefined): string {
  let live = "Members do not have it.";
  if (listed?.source === "file") live = "Members have the server's own version.";
  else if (listed?.version) live = `Members have version ${listed.version}.`;
  else if (published) live = "Its base is gone, so members do not have it.";
  return draft ? `${live} Version ${draft.version} is a draft.` : live;
}

async function askToWithdraw(agent: OpenAgent): Promise<void> {
  const effect = "Its chats go on with its base. Its versions stay on this page, and can be published again.";
  if (!(await confirmed(`Withdraw ${agent.name}?`, effect, "Withdraw"))) return;
  await withdraw(agent, lastSeen(agent));
  toast(`${agent.name} is withdrawn.`);
}
