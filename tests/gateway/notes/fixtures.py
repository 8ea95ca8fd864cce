import pytest

from tests.gateway.notes.embeddings import Embeddings
from tests.gateway.notes.helpers import add_indexer
from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="session")
async def embeddings_server():
    async with Embeddings() as server:
        yield server


@pytest.fixture
def embeddings(embeddings_server):
    embeddings_server.clear()
    return embeddings_server


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):
    """All three services. A module's tests share them as different users, and empty `common/` again."""
    settings = await new_settings(
        **stack_settings(scripted_model),
        **embeddings_server.settings,
        data_dir=tmp_path_factory.mktemp("data"),
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        await add_indexer(stack)
        yield stack


@pytest.fixture
def new_notes_stack(new_stack, embeddings, tmp_path):
    """Makes a stack of the test's own, with a gateway alone."""

    async def new_notes_stack(**overrides):
        return await new_stack(**{"workers": 0, "data_dir": tmp_path} | embeddings.settings | overrides)

    return new_notes_stack
