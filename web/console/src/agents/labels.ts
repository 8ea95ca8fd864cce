/** The keys of an agent's definition in plain words, in the order in which they are shown. */
export const LABELS = {
  prompt: "Prompt",
  description: "Description",
  base: "Based on",
  model: "Default model",
  search_first: "Search the notes first",
  models: "Only some models",
  tools: "Only some tools",
  notes: "Only some folders",
  ask_before: "Ask before more tools",
  run_unasked: "Run fewer tools unasked",
  handoffs: "Hand off to chosen agents",
  delegates: "Delegate to chosen agents",
};
