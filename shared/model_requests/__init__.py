"""A request to a model, the JSON that each API takes for it, and the recipe from which it is rebuilt."""
