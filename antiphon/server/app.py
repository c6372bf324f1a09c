"""Assembles the Starlette application."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Route

from antiphon.config import flags
from antiphon.config.settings import Settings
from antiphon.config.vllm import without_vllm_arguments
from antiphon.errors import StartupError
from antiphon.realtime.telephony.transport import SipSockets
from antiphon.realtime.wyoming.server import serving_wyoming
from antiphon.runtime.runtime import Runtime
from antiphon.server import openapi
from antiphon.server.access import Access
from antiphon.server.http import EXCEPTION_HANDLERS
from antiphon.server.middleware import AccessLog, Admit
from antiphon.server.routes.assemblyai import transcripts
from antiphon.server.routes.audio import asr_webservice, speech, transcriptions
from antiphon.server.routes.chat import chat, completions, tokenize
from antiphon.server.routes.controls import lora, trainer
from antiphon.server.routes.disaggregated import tokens
from antiphon.server.routes.pooling import pooling
from antiphon.server.routes.realtime import (
    agents,
    calls,
    listen,
    records,
    sessions,
    telephone,
    twilio,
)
from antiphon.server.routes.responses import responses
from antiphon.server.routes.system import console, monitoring, refused, sagemaker, status

ROUTE_FAMILIES = (
    status,
    monitoring,
    openapi,
    sessions,
    agents,
    records,
    calls,
    telephone,
    twilio,
    listen,
    transcriptions,
    transcripts,
    asr_webservice,
    speech,
    chat,
    completions,
    responses,
    tokenize,
    tokens,
    pooling,
    sagemaker,
    refused,
    console,
)


def create_app(**options: Any) -> Starlette:
    """Return an ASGI application. Options are `antiphon serve`'s flags, such as `speech_model=`.

    As there, each defaults to its variable. The models load in the application's lifespan, so the
    server that runs it must run that too.
    """
    options = without_vllm_arguments(options, flags.names(Settings))
    flags.check_names(Settings, options)
    settings = Settings.from_options(flags.with_variables(Settings, options))
    if settings.cluster.enabled:
        raise StartupError("an ASGI application is one replica; for more, use build_ray_app")
    return assemble(settings)


def assemble(
    settings: Settings,
    loaded: Runtime | None = None,
    wyoming: socket.socket | None = None,
    controls: Sequence[Route] = (),
    sip: SipSockets | None = None,
) -> Starlette:
    """Build the application over a runtime that is `loaded` already, or else over its own."""
    if (ports := settings.other_ports) and not (wyoming or sip):
        raise StartupError(f"an ASGI application opens no port; {ports[0]} needs `antiphon serve`")
    files = agents.read_agents(settings)
    if loaded:
        agents.adopt_agents(loaded, files)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        app.state.runtime = loaded or await asyncio.to_thread(Runtime, settings)
        app.state.runtime.manager.preload()
        try:
            async with contextlib.AsyncExitStack() as others:
                if not loaded:
                    agents.adopt_agents(app.state.runtime, files)
                await others.enter_async_context(agents.serving_tools(app.state.runtime))
                if wyoming:
                    await others.enter_async_context(serving_wyoming(app.state.runtime, wyoming))
                if sip:
                    await others.enter_async_context(telephone.serving_sip(app.state.runtime, sip))
                if store := app.state.runtime.store:
                    others.callback(asyncio.create_task(store.expire()).cancel)
                    await others.enter_async_context(app.state.runtime.transcripts.running())
                yield
        finally:
            app.state.runtime.controls.close_transfers()  # after SIGTERM, nothing else runs
            if remote := app.state.runtime.remote():
                await remote.aclose()
            if not loaded:
                app.state.runtime.close()

    families = [*ROUTE_FAMILIES]
    families += [trainer] if settings.controls.enable_controls else []
    families += [lora] if settings.engine.enable_lora else []
    exempt = {route.path for route in (*status.routes, *trainer.routes, *lora.routes, *controls)}
    engineless = {route.path for route in (*sessions.routes, *calls.routes, *tokenize.routes)}
    engineless |= {route.path for route in transcripts.routes}
    return Starlette(
        routes=[*(route for family in families for route in family.routes), *controls],
        middleware=[
            Middleware(AccessLog, settings.serving.logs_access),
            Middleware(Access, settings),
            Middleware(Admit, exempt, engineless),
        ],
        exception_handlers={**EXCEPTION_HANDLERS, 404: refused.no_route, 405: refused.no_route},
        lifespan=lifespan,
    )
