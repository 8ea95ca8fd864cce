import { useState } from "react";
import { send } from "../../lib/api.ts";
import { number } from "../../lib/format.ts";
import { changed } from "../../lib/queries.ts";
import { AddButton } from "../../ui/AddButton.tsx";
import { Button } from "../../ui/Button.tsx";
import { Dialog } from "../../ui/Dialog.tsx";
import { RowText } from "../../ui/Listed.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { confirmed } from "../../ui/Prompts.tsx";
import { type Model, useModels } from "../catalogue.ts";
import { useOrg } from "../org.ts";
import { definitionOf, ModelForm, modelPath } from "./ModelForm.tsx";

export default function ModelsPage() {
  const models = useModels(useOrg());
  const taken = models.data?.map(({ id }) => id) ?? [];
  return (
    <>
      <div className="toolbar filters">
        <p className="lead">A model that you add is called with your organisation's own key.</p>
        <AddButton label="Add a model">{(close) => <ModelForm taken={taken} onSaved={close} />}</AddButton>
      </div>
      <Loaded query={models}>
        {(all) => (
          <ul className="card rows wrapping-rows" aria-label="Models">
            {all.map((model) => (
              <Row key={model.id} model={model} />
            ))}
          </ul>
        )}
      </Loaded>
    </>
  );
}

function Row({ model }: { model: Model }) {
  const org = useOrg();
  const [editing, setEditing] = useState(false);
  const { id, own, context_window } = model;
  const close = () => setEditing(false);
  const remove = async () => {
    const effect = "Its key is erased. Chats that used it go on with their agent's model.";
    if (!(await confirmed(`Remove ${id}?`, effect, "Remove"))) return;
    await send("DELETE", modelPath(id, org));
    await changed("account");
  };
  return (
    <li>
      <RowText
        facts={[
          own ? definitionOf(model).base_url : "the server's",
          `takes ${number(context_window)} tokens`,
        ]}
      >
        <strong>{id}</strong> {own && <span className="tag done">own key</span>}
      </RowText>
      {own && (
        <div className="toolbar">
          <Button aria-label={`Edit ${id}`} onClick={() => setEditing(true)}>
            Edit
          </Button>
          <Button aria-label={`Remove ${id}`} onClick={remove}>
            Remove
          </Button>
        </div>
      )}
      {editing && (
        <Dialog shape="prompt" title={`Edit ${id}`} onClose={close}>
          <ModelForm model={model} onSaved={close} />
        </Dialog>
      )}
    </li>
  );
}
