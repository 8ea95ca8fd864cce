"""Runs a service: its lifespan, its port and its shutdown."""

import asyncio
import gc
import resource
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import structlog
import uvicorn
import uvloop

from shared import metrics, tracing
from shared.background import in_background
from shared.errors import StartupError
from shared.service.app import Service
from shared.service.connection import HttpProtocol
from shared.service.logs import configure_logs
from shared.settings import Settings

log = structlog.get_logger()

# Longer than a proxy keeps an idle connection, or it may send a request into one that is closing.
_IDLE_SECONDS = 75


def serve(
    name: str, create_app: Callable[[Settings], Service], settings: Settings, host: str, port: int
) -> None:
    """Runs a service until SIGTERM or SIGINT, then drains it. A second signal ends the process at once."""
    configure_logs(settings)
    _allow_many_sockets()
    app = create_app(settings)

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        signals = (signal.SIGINT, signal.SIGTERM)
        async with running(app, host, port), in_background(_measure_loop_lag()):
            for number in signals:
                loop.add_signal_handler(number, stop.set)
            # What is loaded by now stays, so no collection needs to walk it while streams wait.
            gc.freeze()
            log.info("started", service=app.title, host=host, port=port)
            await stop.wait()
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
        log.info("stopped", service=app.title)

    try:
        with tracing.exporting(f"anabranch-{name}"):
            uvloop.run(main())
    except* StartupError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


@asynccontextmanager
async def running(app: Service, host: str, port: int) -> AsyncIterator[int]:
    """Serves the app for the duration of the block, and yields the port that it listens on."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=partial(HttpProtocol, app.settings.slow_reader_seconds),  # type: ignore[arg-type]
        ws="websockets-sansio",
        ws_max_size=app.settings.max_body_bytes,
        # Pings keep a proxy from closing the connection. A client that is busy need not answer them.
        ws_ping_timeout=None,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=int(app.settings.drain_seconds) + 3,
    )
    server = _Server(config)
    with _bind(host, port) as listener:
        async with app.router.lifespan_context(app), asyncio.TaskGroup() as group:
            listener.listen(config.backlog)
            group.create_task(server.serve([listener]))
            yield listener.getsockname()[1]
            app.draining = True
            if app.drain:
                await app.drain()
            server.should_exit = True


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signal handling to `serve`, since the service must drain before uvicorn shuts down."""
        yield


def _bind(host: str, port: int) -> socket.socket:
    # asyncio's own loop switches Nagle's delay off only where the protocol is named.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise StartupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
    return listener


def _allow_many_sockets() -> None:
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS names a ceiling that it then refuses.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))


async def _measure_loop_lag() -> None:
    while True:
        due = time.monotonic() + 0.5
        await asyncio.sleep(0.5)
        metrics.LOOP_LAG.observe(max(0, time.monotonic() - due))
