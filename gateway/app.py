"""The gateway service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.middleware.cors import CORSMiddleware

from gateway import catalogue, jobs, memories, own_models
from gateway.accounts import key_routes, org_routes
from gateway.accounts import routes as account_routes
from gateway.agents import routes as agent_routes
from gateway.api_docs import mount_api_docs
from gateway.attachments import routes as attachment_routes
from gateway.auth.authenticator import Authenticator
from gateway.auth.turn_tokens import TurnTokens
from gateway.chats import message_routes
from gateway.chats import routes as chat_routes
from gateway.chats.ephemeral import erase_abandoned
from gateway.console import mount_console
from gateway.events import routes as event_routes
from gateway.fair_share import FairShare
from gateway.files.transfers import Transfers
from gateway.key_rotation import load_digest_key
from gateway.limits import routes as limit_routes
from gateway.notes import index_routes
from gateway.notes import routes as note_routes
from gateway.protocols.ag_ui import routes as ag_ui_routes
from gateway.protocols.ai_sdk import routes as ai_sdk_routes
from gateway.protocols.hook import routes as hook_routes
from gateway.protocols.native import routes as native_routes
from gateway.protocols.openai.chat_completions import routes as chat_completion_routes
from gateway.protocols.openai.responses import routes as response_routes
from gateway.protocols.openai.responses.socket import socket_limit
from gateway.reports import audit, feedback, usage
from gateway.schedules import routes as schedule_routes
from gateway.schedules.scheduler import Scheduler
from gateway.shares import routes as share_routes
from gateway.state import Gateway
from gateway.streaming.feeds import Feeds
from gateway.streaming.relay import Relay
from gateway.support import inspection, replays
from gateway.turns import listing as turn_listing
from gateway.turns import routes as turn_routes
from shared.backends import open_backends
from shared.background import in_background
from shared.catalogue import Catalogues
from shared.http import http_client
from shared.notes.indexer_client import IndexerClient
from shared.outbox import subscribe_webhooks
from shared.plugins.hooks import Hooks
from shared.service import Service
from shared.settings import Settings
from shared.turns.sweep import Sweep
from shared.turns.vault import Vault

# Routes are tried in order, so those that start turns come first.
ROUTERS = (
    native_routes.router,
    hook_routes.router,
    ai_sdk_routes.router,
    ag_ui_routes.router,
    chat_completion_routes.router,
    response_routes.router,
    turn_routes.router,
    turn_routes.events_router,
    turn_listing.router,
    event_routes.router,
    attachment_routes.router,
    chat_routes.router,
    message_routes.router,
    memories.router,
    share_routes.router,
    share_routes.reading_router,
    schedule_routes.router,
    jobs.router,
    note_routes.router,
    index_routes.router,
    catalogue.agents_router,
    agent_routes.router,
    catalogue.models_router,
    own_models.router,
    usage.router,
    limit_routes.router,
    account_routes.router,
    org_routes.router,
    key_routes.router,
    audit.router,
    feedback.router,
    inspection.router,
    replays.router,
)


def create_app(settings: Settings) -> Service:
    # A mistake in the models or the agents stops the start before any store is tried.
    settings.agent_catalogue()
    vault = Vault(settings)
    hooks = Hooks(settings)

    @asynccontextmanager
    async def lifespan(app: Service) -> AsyncIterator[None]:
        async with open_backends(settings) as backends, http_client(settings) as http:
            await subscribe_webhooks(backends.db, settings)
            relay = Relay(backends)
            feeds = Feeds(backends.db, settings, relay.revocations)
            app.state.gateway = Gateway(
                settings=settings,
                catalogues=await Catalogues.open(backends.db, settings),
                backends=backends,
                db=backends.db,
                http=http,
                relay=relay,
                feeds=feeds,
                fair_share=FairShare(settings, backends.db),
                transfers=Transfers(settings, backends.db),
                authenticator=Authenticator(settings, backends.db, http),
                # An `EventSource` reconnects with the URL that it has, so its token must outlast a turn.
                turn_tokens=await TurnTokens.load(backends.db, settings.turn_seconds + settings.wait_seconds),
                vault=vault,
                hooks=hooks,
                digest_key=await load_digest_key(backends.db, settings),
                sockets=socket_limit(settings.user_live_turns),
            )
            app.needs = {"postgres": backends.check_postgres}
            # Without Redis turns still run, slowly. Taking every gateway out of service would be worse.
            app.uses = {"redis": backends.check_redis, "indexer": IndexerClient(settings, http).check}

            async def drain() -> None:
                feeds.close_all()
                await relay.drain()

            app.drain = drain
            async with in_background(
                *relay.background_tasks(),
                *feeds.background_tasks(),
                Sweep(backends).run(),
                erase_abandoned(backends),
                Scheduler(app.state.gateway).run(),
            ):
                yield

    app = Service(
        settings,
        title="Anabranch",
        lifespan=lifespan,
        openapi_url="/openapi.json",
        docs_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[
                "Content-Disposition",
                "ETag",
                "Retry-After",
                "X-Request-Id",
                ai_sdk_routes.NEXT_CURSOR,
            ],
        )
    for router in ROUTERS:
        app.include_router(router)
    mount_api_docs(app)
    mount_console(app, settings)
    return app
