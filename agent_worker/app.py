"""Builds the worker service, which runs turns and background jobs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from agent_worker.jobs import run_jobs
from agent_worker.providers.catalogue import open_models
from agent_worker.providers.own_models import open_own_models
from agent_worker.tools.toolbox import open_toolbox
from agent_worker.turn.claim import Claimer
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.history import terms_for
from agent_worker.turn.publisher import Publisher
from agent_worker.turn.supervisor import Supervisor
from agent_worker.webhooks.delivery import deliver_webhooks, senders_for
from shared.backends import open_backends
from shared.background import every, in_background
from shared.bus.turn_log import LogWriter
from shared.catalogue import Catalogues
from shared.http import http_client
from shared.limits.quotas import rules_json
from shared.notes.indexer_client import IndexerClient
from shared.outbox import subscribe_webhooks
from shared.plugins.hooks import Hooks
from shared.service import Service
from shared.settings import Settings
from shared.turns.sweep import Sweep
from shared.turns.vault import Vault


def create_app(settings: Settings) -> Service:
    vault = Vault(settings)
    hooks = Hooks(settings)
    senders = senders_for(settings)

    @asynccontextmanager
    async def lifespan(app: Service) -> AsyncIterator[None]:
        async with (
            open_backends(settings) as backends,
            open_models(settings) as models,
            open_own_models(backends, vault) as own_models,
            open_toolbox(settings) as toolbox,
            http_client(settings) as http,
        ):
            await subscribe_webhooks(backends.db, settings, drop_others=True)
            publisher = Publisher(LogWriter(backends.bus, settings.replay_seconds))
            terms = {name: terms_for(model, settings) for name, model in models.items()}
            limit_rules = rules_json(settings)
            app.state.context = WorkerContext(
                backends=backends,
                claimer=Claimer(backends.db, uuid4(), terms, limit_rules),
                publisher=publisher,
                models=models,
                own_models=own_models,
                catalogues=await Catalogues.open(backends.db, settings),
                toolbox=toolbox,
                hooks=hooks,
                http=http,
                vault=vault,
                limit_rules=limit_rules,
            )
            supervisor = Supervisor(app.state.context)

            app.needs = {"postgres": backends.check_postgres}
            app.uses = {"redis": backends.check_redis, "indexer": IndexerClient(settings, http).check}
            app.drain = supervisor.drain
            sweep = Sweep(backends)
            background_tasks = (
                every(1, publisher.probe),
                run_jobs(app.state.context),
                deliver_webhooks(backends, senders),
                sweep.run(),
                every(15, sweep.count_parked),
            )
            async with in_background(publisher.run(), *background_tasks), supervisor.running():
                yield

    return Service(settings, title="Anabranch worker", lifespan=lifespan)
