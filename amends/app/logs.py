"""Sends the log lines of structlog and of libraries to standard error, in one format."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor


def configure_logs(log_format: str, level: str) -> None:
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    render: Processor = structlog.processors.JSONRenderer()
    if log_format == "text":
        render = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, _replace_traceback_with_repr],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("amends").setLevel(level.upper())
    # These libraries log each retry as an error. The final failure is raised, and reported once.
    # Faust names the logger of a subclass after the subclass's module.
    faust = ("faust", "mode", "amends.streams.faust.batches")
    for library in ("aiokafka", "asyncio", "urllib3", *faust):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )


def _replace_traceback_with_repr(logger: object, method: str, event: EventDict) -> EventDict:
    if exc_info := event.pop("exc_info", None):
        event["error"] = repr(exc_info[1])
    return event
