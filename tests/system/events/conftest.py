import pytest

from tests.gateway.notes.fixtures import embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer
from tests.support.receiver import Receiver
from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):  # noqa: F811
    """Two gateways, a worker and an indexer. Its `receiver` gets every event."""
    async with Receiver() as receiver:
        settings = await new_settings(
            **stack_settings(scripted_model),
            **embeddings_server.settings,
            data_dir=tmp_path_factory.mktemp("data"),
            jwt_org_claim="org_id",
            webhooks={"app": receiver.settings()},
            webhook_retry_seconds=0.01,
            user_feeds=2,
            agents={"careful": {"ask_before": ["current_time"]}, "lead": {"delegates": ["careful"]}},
        )
        async with Stack(settings) as stack:
            stack.receiver = receiver
            for _ in range(2):
                await stack.add_gateway()
            await stack.add_worker()
            await add_indexer(stack)
            yield stack
        assert receiver.bad_signatures == 0


@pytest.fixture
def receiver(stack):
    yield stack.receiver
    stack.receiver.respond = stack.receiver.accept
