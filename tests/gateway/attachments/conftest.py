import pytest

from tests.gateway.notes.fixtures import embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer
from tests.support.stack import Stack, stack_settings

MODELS = {"scripted": {"vision": True}, "blind": {}, "small": {"context_window": 2000}}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):  # noqa: F811
    """All three services, with a default model that takes images, and with small limits."""
    settings = await new_settings(
        **stack_settings(scripted_model),
        **embeddings_server.settings,
        data_dir=tmp_path_factory.mktemp("data"),
        models=MODELS,
        max_attachment_bytes=600_000,
        user_note_bytes=2_000_000,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        await add_indexer(stack)
        yield stack
