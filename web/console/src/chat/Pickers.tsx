import { useAccount } from "../lib/account.ts";
import { named, Select } from "../ui/Select.tsx";
import { chosenAgent, chosenModels, modelsOf, type TurnChoices } from "./choices.ts";
import type { OpenChat } from "./OpenChat.ts";

/** The composer's choice of agent, where there is more than one, and of model. */
export function Pickers({ chat, choices: { agent, model } }: { chat: OpenChat; choices: TurnChoices }) {
  const account = useAccount();
  const pickAgent = (name: string) => {
    chat.pickAgent(name);
    if (!chat.id) chosenAgent.put(name);
  };
  const pickModel = (name: string) => agent && chosenModels.put({ ...chosenModels.current, [agent]: name });
  const agents = account.agents.map(({ name }) => name);
  return (
    <div className="pickers">
      {agents.length > 1 && (
        <Select quiet label="Agent" options={named(agents)} value={agent} onChange={pickAgent} />
      )}
      <Select
        quiet
        label="Model"
        options={named(modelsOf(account, agent))}
        value={model}
        onChange={pickModel}
      />
    </div>
  );
}
