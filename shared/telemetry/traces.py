"""W3C trace context, carried from the caller through the row and every queue message.

A span names its parent as a `traceparent`, since that is what is stored. Without an exporter, spans cost nothing.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

lazy from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor
lazy from opentelemetry.trace import SpanKind, StatusCode
lazy from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shared.model.errors import SetupError

#: The SDK would wait half a minute for a collector that is gone.
_LAST_EXPORT_SECONDS = 2.0
_OTLP_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def read_traceparent(header: object) -> str | None:
    return header if isinstance(header, str) and _TRACEPARENT.fullmatch(header) else None


def traceparent_of(key: str, stored: str | None) -> str:
    """The stored context, or else an unsampled one made from the row's key."""
    if stored:
        return stored
    digits = key.replace("-", "")
    return f"00-{digits}-{digits[16:]}-00"


def trace_fields(traceparent: str | None) -> dict[str, str]:
    return {"traceId": traceparent[3:35], "spanId": traceparent[36:52]} if traceparent else {}


class Span:
    """This one records nothing, and passes its parent's context on."""

    __slots__ = ("traceparent",)

    def __init__(self, traceparent: str | None) -> None:
        self.traceparent = traceparent

    def note(self, *, failed: bool = False, **attributes: str | int) -> None:
        """Attributes must hold no text of a message and no address."""


class Tracer:
    def span(self, name: str, kind: str, parent: str | None) -> AbstractContextManager[Span]:
        return nullcontext(Span(parent))

    def close(self) -> None:
        pass


class _RecordedSpan(Span):
    __slots__ = ("_span",)

    def __init__(self, span: Any) -> None:
        context = span.get_span_context()
        super().__init__(f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}")
        self._span = span

    def note(self, *, failed: bool = False, **attributes: str | int) -> None:
        self._span.set_attributes({f"tidings.{name}": value for name, value in attributes.items()})
        if failed:
            self._span.set_status(StatusCode.ERROR)


class _ExportingTracer(Tracer):
    def __init__(self, service: str, exporter: Any) -> None:
        default = Resource.create({SERVICE_NAME: f"tidings-{service}"})
        resource = default.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("tidings")
        self._extract = TraceContextTextMapPropagator().extract

    @contextmanager
    def span(self, name: str, kind: str, parent: str | None) -> Iterator[Span]:
        context = self._extract({"traceparent": parent} if parent else {})
        span = self._tracer.start_span(name, context, SpanKind[kind.upper()])
        try:
            yield _RecordedSpan(span)
        finally:
            span.end()

    def close(self) -> None:
        exporting = threading.Thread(target=self._provider.shutdown, daemon=True)
        exporting.start()
        exporting.join(_LAST_EXPORT_SECONDS)


def open_tracer(service: str) -> Tracer:
    """Exports if the standard variables name an endpoint or an exporter. The SDK reads the rest of them."""
    exporter = _variable("TRACES_EXPORTER") or ("otlp" if _otlp_variable("ENDPOINT") else "none")
    if exporter == "none" or _variable("SDK_DISABLED") == "true":
        return Tracer()
    package = _OTLP_PACKAGES.get(_otlp_variable("PROTOCOL") or "http/protobuf")
    if exporter != "otlp" or not package:
        raise SetupError(
            "OTEL_TRACES_EXPORTER must be otlp or none, and the OTLP protocol http/protobuf or grpc"
        )
    module = import_module(f"opentelemetry.exporter.otlp.proto.{package}.trace_exporter")
    return _ExportingTracer(service, module.OTLPSpanExporter())


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _otlp_variable(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")
