import pytest

from agent_worker.tools.toolbox import open_toolbox
from shared.errors import StartupError
from shared.settings import Settings

NOTE_TOOLS = {"search_notes", "list_notes", "read_note", "write_note", "edit_note", "delete_note"}


async def offered(**settings):
    async with open_toolbox(Settings(**settings)) as toolbox:
        return set(toolbox.tools())


async def test_web_search_is_offered_only_with_a_key():
    assert await offered() == NOTE_TOOLS | {"current_time"}
    assert await offered(tavily_api_key="tvly-key") == NOTE_TOOLS | {"current_time", "web_search"}


async def test_the_allow_list():
    assert await offered(tools="*_notes, current_time") == {"search_notes", "list_notes", "current_time"}
    assert await offered(tools="none") == await offered(tools=[]) == set()


@pytest.mark.parametrize("pattern", ["search_note", "crm__*"])
async def test_a_name_that_can_match_nothing_stops_the_start(pattern):
    with pytest.raises(StartupError, match="matches no tool"):
        await offered(tools=[pattern])


@pytest.mark.parametrize("pattern", ["*_nots", "crm_*mial", "cmr*__send", "*refund*"])
async def test_a_misspelling_in_ask_before_stops_the_start_beside_an_mcp_server(pattern):
    servers = {"crm": {"url": "http://127.0.0.1:9599/mcp", "credentials": "turn"}}
    with pytest.raises(StartupError, match="matches no tool"):
        await offered(ask_before=[pattern], mcp_servers=servers, credentials_key="k" * 44)
