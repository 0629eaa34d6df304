"""One JSON object a line on standard output. Never log a message's text, an address or a credential."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

Logger = FilteringBoundLogger


def get_logger(event_type: str) -> Logger:
    logger: Logger = structlog.get_logger(eventType=event_type)
    return logger


def configure_logs(service: str, level: str) -> None:
    def add_service(logger: Any, method: str, entry: EventDict) -> EventDict:
        entry["service"] = service
        entry.setdefault("eventType", "Library")
        return entry

    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        add_service,
        _describe_exception,
        structlog.processors.EventRenamer("message"),
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*processors, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=[_keep_first_line, *processors])
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def silence_logs() -> None:
    """For a command, whose output is its own."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def _keep_first_line(logger: Any, method: str, entry: EventDict) -> EventDict:
    """Below it, asyncio quotes a failed task with its exception's text."""
    entry["event"] = entry["event"].partition("\n")[0]
    return entry


def _describe_exception(logger: Any, method: str, entry: EventDict) -> EventDict:
    """Keeps the type and the stack. An exception's own text may quote a notification or a secret."""
    info = entry.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    if isinstance(error, BaseException):
        entry["exception"] = type(error).__qualname__
        entry["stack"] = [
            f"{frame.filename}:{frame.lineno} {frame.name}"
            for frame in traceback.extract_tb(error.__traceback__)
        ]
    return entry
