"""The Starlette application, assembled."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware

from antiphon import flags, openapi
from antiphon.api import (
    chat,
    completions,
    console,
    controls,
    lora,
    monitoring,
    pooling,
    refused,
    responses,
    sagemaker,
    speech,
    system,
    tokenize,
    tokens,
    transcriptions,
)
from antiphon.api.access import Access
from antiphon.api.gate import Admit, Record
from antiphon.api.http import EXCEPTION_HANDLERS
from antiphon.config import Settings
from antiphon.engine.vllm_args import without_vllm_arguments
from antiphon.errors import StartupError
from antiphon.realtime import endpoint
from antiphon.services import Services

ROUTE_FAMILIES = (
    system,
    monitoring,
    openapi,
    endpoint,
    transcriptions,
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
    """An ASGI application. Options are the flags of `antiphon serve`, such as `speech_model=`.

    As there, each defaults to its variable. The models load in the application's lifespan, so the
    server that runs it must run that too.
    """
    options = without_vllm_arguments(options, flags.names(Settings))
    flags.check_names(Settings, options)
    settings = Settings.from_options(flags.with_variables(Settings, options))
    if settings.cluster.wanted:
        raise StartupError("an ASGI application is one replica; for more, use build_ray_app")
    return assemble(settings)


def assemble(settings: Settings, loaded: Services | None = None) -> Starlette:
    """The application over services that are `loaded` already, or else over its own."""

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        app.state.services = loaded or await asyncio.to_thread(Services, settings)
        try:
            yield
        finally:
            app.state.services.controls.close_transfers()  # after SIGTERM, nothing else runs
            if not loaded:
                app.state.services.close()

    families = [*ROUTE_FAMILIES]
    families += [controls] if settings.controls.enable_controls else []
    families += [lora] if settings.engine.enable_lora else []
    spared = {route.path for route in (*system.routes, *controls.routes, *lora.routes)}
    light = {route.path for route in (*endpoint.routes, *tokenize.routes)}
    return Starlette(
        routes=[route for family in families for route in family.routes],
        middleware=[
            Middleware(Record, settings.serving.logs_access),
            Middleware(Access, settings),
            Middleware(Admit, spared, light),
        ],
        exception_handlers={**EXCEPTION_HANDLERS, 404: refused.no_route, 405: refused.no_route},
        lifespan=lifespan,
    )
