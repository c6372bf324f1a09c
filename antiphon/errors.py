"""The failures that Antiphon explains to a person rather than with a traceback."""

import logging
import math


class AntiphonError(Exception):
    """A failure whose message is one clear line that names the cause."""


class StartupError(AntiphonError, ValueError):
    """A setting, a model or the machine keeps Antiphon from starting."""


class DownloadFailed(StartupError):
    """A model's files did not come, though they may another time."""


class Unobtainable(DownloadFailed):
    """A model is not in the cache, and this host cannot get it, as when it has no network."""


class NotOnHub(Unobtainable):
    """The hub answers that it does not offer the model."""


class CacheUnwritable(Unobtainable):
    """The cache is full or read-only, so another download would end the same way."""


class RequestError(AntiphonError, ValueError):
    """A request that is refused. The attributes are those of OpenAI's error object."""

    def __init__(
        self, message: str, *, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.headers: dict[str, str] = {}  # for the reply over HTTP


class ModelNotReady(RequestError):
    """A model that a request needs is still on its way, or could not be loaded."""

    def __init__(self, message: str, *, code: str, retry_seconds: float) -> None:
        super().__init__(message, status=503, code=code)
        self.headers = {"retry-after": str(max(1, math.ceil(retry_seconds)))}


class ModelUnavailable(ModelNotReady):
    """This host cannot get a default model, so the next best may take its place."""


class EngineError(AntiphonError, RuntimeError):
    """The engine failed on a valid request, or has stopped."""


def explained(error: Exception, log_message: str) -> AntiphonError:
    """Return an error that a caller may be shown. An unexpected one is logged, and hidden."""
    if isinstance(error, AntiphonError):
        return error
    logging.getLogger("antiphon").error(log_message, exc_info=error)
    return AntiphonError("The server failed; its log says why.")
