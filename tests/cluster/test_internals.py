"""A Ray that has renamed a private part of itself ends the start, and does not skip a drain."""

from types import SimpleNamespace

import pytest
import ray
from ray import serve

from antiphon.cluster.application import application
from antiphon.cluster.proxy import _FlowControl
from antiphon.cluster.replica import Replica
from antiphon.config.settings import Settings
from antiphon.errors import StartupError


async def start_replica(monkeypatch, state, **options):
    actor = SimpleNamespace(_replica_impl=SimpleNamespace(**state))
    monkeypatch.setattr(ray._private.worker.global_worker, "actors", {"id": actor})
    await Replica.__new__(Replica).__init__(Settings.from_options(options))


async def test_a_replica_that_could_not_tell_a_drain_does_not_start(monkeypatch):
    with pytest.raises(StartupError, match=r"ray [\d.]+ has no .*_replica_impl\._shutting_down"):
        await start_replica(monkeypatch, {"_stopping": False})


async def test_an_elastic_replica_needs_serve_s_controller(monkeypatch):
    monkeypatch.setattr(serve.context, "_get_global_client", SimpleNamespace)
    with pytest.raises(StartupError, match=r"_controller\.get_serve_instance_details"):
        await start_replica(monkeypatch, {"_shutting_down": False}, enable_elastic_ep=True)


def test_a_proxy_that_could_not_tell_our_routes_does_not_start():
    with pytest.raises(StartupError, match="proxy_router"):
        _FlowControl(SimpleNamespace(_app=object()))


def test_no_application_is_built_for_a_proxy_that_would_ignore_its_bounds(monkeypatch):
    monkeypatch.delattr(serve._private.http_util, "uvicorn")
    with pytest.raises(StartupError, match=r"http_util\.uvicorn"):
        application(Settings.from_options({}))
