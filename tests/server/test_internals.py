"""A library that has renamed a private part of itself ends the start, and is named."""

import runpy
from unittest import mock

import pytest
import uvicorn
from starlette.formparsers import MultiPartParser
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from antiphon.errors import StartupError
from antiphon.runtime import uploads
from antiphon.server.connections import protocols
from antiphon.server.lifecycle import Server


def rename_attribute(monkeypatch, owner, name):
    initialize = owner.__init__

    def renaming(self, *arguments):
        initialize(self, *arguments)
        vars(self)["renamed"] = vars(self).pop(name)

    monkeypatch.setattr(owner, "__init__", renaming)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (uvicorn.Server, "shutdown"),
        (uvicorn.Server, "handle_exit"),
        (H11Protocol, "on_response_complete"),
        (WebSocketsSansIOProtocol, "handle_ping"),
    ],
)
def test_an_override_that_uvicorn_would_no_longer_call(owner, name, monkeypatch):
    Server(mock.Mock(), mock.Mock(), None)
    monkeypatch.delattr(owner, name)
    with pytest.raises(StartupError, match=rf"uvicorn [\d.]+ has no {owner.__name__}\.{name},"):
        Server(mock.Mock(), mock.Mock(), None)


def test_a_connection_s_attribute_is_missed_before_any_client_connects(monkeypatch):
    rename_attribute(monkeypatch, WebSocketsSansIOProtocol, "read_paused")
    with pytest.raises(StartupError, match="read_paused"):
        protocols(1)


def test_the_form_parser_s_attribute_is_missed_before_any_upload(monkeypatch):
    rename_attribute(monkeypatch, MultiPartParser, "_current_part")
    with pytest.raises(StartupError, match=r"starlette .* has no MultiPartParser\._current_part"):
        runpy.run_path(uploads.__file__)
