"""Starts and stops the stack of one test, on an event loop in another thread of the test's process."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

import agent_worker.app
import indexer.app
from anabranch.testing.embeddings import BagOfWords
from anabranch.testing.plugins import modules_to_load
from anabranch.testing.script_check import ScriptCheck
from anabranch.testing.services import Services, create_gateway
from anabranch.testing.settings import settings_for_a_test
from anabranch.testing.stack import Stack
from anabranch.testing.stores import Databases, local_servers
from anabranch.testing.webhooks import SECRET, WebhookReceiver
from gateway.auth.keys import create_key
from shared.db.engine import Database
from shared.errors import StartupError
from shared.settings import Settings, read_settings_file

_START_SECONDS = 120


class Launcher:
    """Starts stacks on one Postgres and one Redis. Each stack has empty databases of its own."""

    def __init__(self, portal: BlockingPortal, databases: Databases) -> None:
        self._portal, self._databases = portal, databases

    @contextmanager
    def stack(
        self, config: Path | None, overrides: Mapping[str, Any], data_dir: Path, script: ScriptCheck
    ) -> Iterator[Stack]:
        """Runs a stack with this settings file. Raises `StartupError` if a setting or a plugin is wrong."""
        file = read_settings_file(config) if config else {}
        model, embeddings, receiver = script.model, BagOfWords(), WebhookReceiver()
        with self._portal.wrap_async_context_manager(self._surroundings(model, embeddings, receiver)) as urls:
            own = urls | embeddings.settings
            own |= {"data_dir": data_dir, "openai_base_url": model.url, "org_model_urls": [model.url]}
            settings = settings_for_a_test(file, overrides, own, {"url": receiver.url, "secret": SECRET})
            # The plugins are imported on the main thread, as in a service.
            settings = settings.model_copy(update={"plugins": modules_to_load(*settings.plugins)})
            with self._portal.wrap_async_context_manager(_services(settings)) as (url, key):
                assert settings.jwt_secret
                stack = Stack(
                    url=url,
                    jwt_secret=settings.jwt_secret.get_secret_value(),
                    operator_key=key,
                    model=model,
                    receiver=receiver,
                    webhook_types={each for hook in settings.webhooks.values() for each in hook.types},
                )
                with stack.client, stack.operator:
                    yield stack

    @asynccontextmanager
    async def _surroundings(self, *servers: Any) -> AsyncIterator[dict[str, Any]]:
        """Runs the stand-ins for outside services, and yields the URLs of empty databases."""
        async with AsyncExitStack() as stack:
            for server in servers:
                await stack.enter_async_context(server)
            database_url = await self._databases.new_postgres()
            stack.push_async_callback(self._databases.drop_postgres, database_url)
            yield {"database_url": database_url, "redis_url": await self._databases.new_redis()}


@contextmanager
def launcher() -> Iterator[Launcher]:
    with local_servers() as urls, start_blocking_portal() as portal:
        databases = Databases(*urls)
        portal.call(databases.prepare)
        yield Launcher(portal, databases)


@asynccontextmanager
async def _services(settings: Settings) -> AsyncIterator[tuple[str, str]]:
    """Runs the three services. Yields the gateway's URL and an operator's API key."""
    async with Services(settings) as services:
        try:
            async with asyncio.timeout(_START_SECONDS):
                indexer_url = (await services.add(indexer.app.create_app)).url
                gateway = await services.add(create_gateway, indexer_url=indexer_url)
                await services.add(agent_worker.app.create_app, indexer_url=indexer_url)
        except ExceptionGroup as group:
            raise _startup_error_in(group) or group from None
        db: Database = gateway.app.state.gateway.db
        async with db.transaction() as conn:
            key = await create_key(conn, "operator", admin=True)
        yield gateway.url, key


def _startup_error_in(error: BaseException) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error if isinstance(error, StartupError) else None
