from uuid import uuid4

import pytest

from gateway.auth.keys import create_key
from tests.gateway.notes.fixtures import embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer
from tests.support.client import Client
from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):  # noqa: F811
    """All three services, on which a token's `org_id` names its organisation."""
    settings = await new_settings(
        **stack_settings(scripted_model),
        **embeddings_server.settings,
        jwt_org_claim="org_id",
        data_dir=tmp_path_factory.mktemp("data"),
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        stack.indexer = await add_indexer(stack)
        yield stack


@pytest.fixture(scope="module")
async def operator(shared_stack):
    gateway = shared_stack.gateways[0]
    async with gateway.app.state.gateway.db.transaction() as conn:
        return Client(shared_stack.http, gateway.url, "root", await create_key(conn, "root", admin=True))


@pytest.fixture
def org():
    """A new organisation's id. It has a slash, which every route must take."""
    return f"org/{uuid4().hex[:8]}"


@pytest.fixture
def admin(stack, org):
    return stack.user("boss", admin=True, org=org)
