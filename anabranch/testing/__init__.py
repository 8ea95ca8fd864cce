"""Tests your agents, tools and hooks with pytest, on a whole stack and with no real model.

Installing Anabranch gives pytest 8 or later three fixtures:

- `anabranch` is a `Stack`. Its services run in the test's process, in the folder of the settings file.
- `anabranch_config` is the path of the settings file: the nearest `anabranch.toml` in or above the test's
  folder, within its Git repository. Define a fixture of this name to choose another, or None for no file.
- `anabranch_settings` is a dict that is merged into the file's values, table by table. Define or parametrize
  it to change a setting. `None` removes a setting or a table.

No setting is read from the environment or from `.env`. Of the file's settings, these are replaced:

- Postgres, Redis and the vector store are throwaway ones, and empty for each test.
- Every model is the scripted one, through Chat Completions. Its name, prices, window and fallbacks stay.
  An organisation's own model can only have `anabranch.model.url` as its `base_url`.
- Notes are embedded as bags of words and not reranked, so a search finds shared words but no meaning.
- Sign-in takes tokens that are signed with `Stack.jwt_secret`, with the claims `org` and `groups`.
- Webhooks go to `Stack.wait_for_webhook`, unless `anabranch_settings` gives one a `url`.
- `web_search` is not offered, unless `anabranch_settings` sets `tavily_api_key`.

Plugins, MCP servers and OpenAPI servers are the real ones. A server's URL must be on this machine, or be
given in `anabranch_settings`. Its `${NAME}` values come from the environment.

A test fails if the model is called with no reply left, or if a scripted reply is left when the test ends.
"""

from anabranch.testing.scripted_model import ModelRequest, ScriptedModel
from anabranch.testing.stack import Stack
from anabranch.testing.steps import Call, Finish, Refuse, Think

__all__ = ["Call", "Finish", "ModelRequest", "Refuse", "ScriptedModel", "Stack", "Think"]
