import { useState } from "react";
import { EmbeddedChat } from "../chat/EmbeddedChat.tsx";
import { useAccount } from "../lib/account.ts";
import { tabValue } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";
import { Button } from "../ui/Button.tsx";
import { Form } from "../ui/Form.tsx";
import { Notice } from "../ui/Notice.tsx";
import { DefinitionFields } from "./DefinitionFields.tsx";
import { PublishButton } from "./PublishButton.tsx";
import { type Definition, type OpenAgent, saveDraft } from "./versions.ts";

/** What was typed and not saved, by agent, with the newest version there was when the typing began. */
const unsaved = tabValue<Record<string, { definition: Definition; after: number } | undefined>>("agents", {});

/** The form of an agent's draft, and a chat with what was last saved. */
export function Editor({ agent }: { agent: OpenAgent }) {
  const { org, name, versions, published, draft } = agent;
  const key = JSON.stringify([org, name]);
  const edits = useValue(unsaved)[key];
  const [newest] = versions;
  const current = draft ?? published;
  // Saving what equals the published version adds none, and leaves an earlier draft the newest.
  const [isBackAtPublished, setBackAtPublished] = useState(false);
  const [isSaving, setSaving] = useState(false);
  const saved = isBackAtPublished ? published : current;
  const definition = edits?.definition ?? (saved ?? newest)?.definition ?? { base: name };

  const keep = (kept: typeof edits) => unsaved.put({ ...unsaved.current, [key]: kept });
  const edit = (next: Definition) => keep({ definition: next, after: edits?.after ?? newest?.version ?? 0 });
  const save = async () => {
    setSaving(true);
    const version = await saveDraft(agent, definition, current?.version ?? 0).finally(() => setSaving(false));
    setBackAtPublished(version === published?.version);
    // What was typed during the save is still unsaved.
    const since = unsaved.current[key];
    keep(since && since !== edits ? { ...since, after: Math.max(version, since.after) } : undefined);
  };
  return (
    <div className="side-by-side">
      <section className="card padded" aria-label="Draft">
        <Form action="Save the draft" onSubmit={save}>
          <DefinitionFields agent={agent} value={definition} onChange={edit} />
        </Form>
      </section>
      <section className="trial" aria-label="Try it">
        {edits && newest && newest.version > edits.after && !isSaving && (
          <Notice problem>
            {newest.author} saved version {newest.version} while you were editing. Your draft will lack that
            change.
          </Notice>
        )}
        {edits ? (
          <Notice
            action={
              <>
                <Button onClick={() => keep(undefined)}>Discard</Button>
                <Button onClick={save}>Save</Button>
              </>
            }
          >
            Save your changes to try them.
          </Notice>
        ) : (
          saved &&
          !saved.published && (
            <Notice action={<PublishButton agent={agent} version={saved} />}>
              The draft is saved as version {saved.version}.
            </Notice>
          )
        )}
        <Trial agent={agent} version={saved?.version} />
      </section>
    </div>
  );
}

function Trial({ agent: { org, name, agents }, version }: { agent: OpenAgent; version: number | undefined }) {
  const [restarts, setRestarts] = useState(0);
  const target = version ? `${name}@${version}` : name;
  if ((useAccount().org ?? "") !== org)
    return (
      <p className="card nothing">Only an admin in {org} can chat with its agents. You can replay turns.</p>
    );
  if (!version && !agents.some((each) => each.name === name))
    return <p className="card nothing">Save a draft to chat with it.</p>;
  return (
    <div className="card trial-chat">
      <header className="toolbar">
        <h3 className="row-text">Try {target}</h3>
        <Button className="button quiet" onClick={() => setRestarts(restarts + 1)}>
          Start again
        </Button>
      </header>
      <EmbeddedChat key={`${target} ${restarts}`} agent={target} />
    </div>
  );
}
