/** Questions that the user must answer before an action goes on. */

import { useValue, Value } from "../lib/value.ts";
import { Button } from "./Button.tsx";
import { Dialog } from "./Dialog.tsx";

interface Prompt<Choice extends string> {
  title: string;
  text: string;
  /** The buttons' labels. The last stands out. */
  choices: Choice[];
}

const waiting = new Value<(Prompt<string> & { id: number; answer: (choice?: string) => void })[]>([]);
let lastId = 0;

/** Resolves with the choice, or with nothing if the user closes the prompt. */
export function choose<const Choice extends string>(prompt: Prompt<Choice>): Promise<Choice | undefined> {
  const id = ++lastId;
  return new Promise((resolve) => {
    const answer = (choice?: string) => {
      waiting.put(waiting.current.filter((other) => other.id !== id));
      resolve(choice as Choice | undefined);
    };
    waiting.put([...waiting.current, { ...prompt, id, answer }]);
  });
}

export async function confirmed(title: string, text: string, action: string): Promise<boolean> {
  return (await choose({ title, text, choices: ["Cancel", action] })) === action;
}

export function Prompts() {
  const [prompt] = useValue(waiting);
  if (!prompt) return null;
  const { id, title, text, choices, answer } = prompt;
  return (
    <Dialog key={id} shape="prompt" title={title} onClose={() => answer()}>
      <p>{text}</p>
      <div className="toolbar">
        {choices.map((choice) => (
          <Button
            key={choice}
            className={choice === choices.at(-1) ? "button primary" : "button"}
            onClick={() => answer(choice)}
          >
            {choice}
          </Button>
        ))}
      </div>
    </Dialog>
  );
}
