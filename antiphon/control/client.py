"""Sends a control to an engine, or to several."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from antiphon.engine.control.controls import Controls
from antiphon.engine.messages import Call

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class ControlClient:
    send: Callable[[Call[Any]], Future[Any]]

    def __call__(
        self, method: Callable[Concatenate[Controls, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Block until the engine has carried it out."""
        return self.send(Call(method, *args, **kwargs)).result()
