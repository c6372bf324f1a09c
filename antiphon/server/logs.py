"""The server's log, as text or as one JSON object a line, with the id of the request at hand."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from antiphon.config.server import ServingArgs

REQUEST_ID = re.compile(r"[!-~]([ -~]{0,254}[!-~])?")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class JsonFormatter(logging.Formatter):
    """Adds whatever a record was given as `extra={"facts": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": record.exc_info and self.formatException(record.exc_info),
            **getattr(record, "facts", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        id = request_id.get()
        about = f"{self.formatTime(record)} {record.levelname}" + (f" [{id}]" if id else "")
        return f"{about} {record.message.rstrip()}"


def configure(args: ServingArgs) -> None:
    """Send every logger and warning to one log, in a process that is the server's own.

    Only our own loggers go below warnings, as other libraries' would show headers and keys.
    """
    logging.captureWarnings(True)
    logging.getLogger("antiphon").setLevel(args.log_level.upper())
    for handler in logging.getLogger().handlers:
        if type(handler) is logging.StreamHandler:
            handler.setLevel(args.log_level.upper())
            handler.setFormatter(JsonFormatter() if args.log_format == "json" else TextFormatter())
