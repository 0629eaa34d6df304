"""An OTLP receiver on loopback, built on the protocol's own definitions, for http/protobuf and grpc."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import (
    TraceServiceServicer,
    add_TraceServiceServicer_to_server,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.support.loopback import LoopbackServer


class Span(NamedTuple):
    service: str
    name: str
    id: str
    parent: str
    failed: bool
    attributes: dict


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(TraceServiceServicer, LoopbackServer):
    def __init__(self):
        self.requests = []

    def __enter__(self):
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        add_TraceServiceServicer_to_server(self, self._grpc)
        self._grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()
        return super().__enter__()

    def __exit__(self, *_):
        self._grpc.stop(0).wait()
        super().__exit__()

    def settings(self, protocol):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._grpc_url if protocol == "grpc" else self.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def spans(self, trace_id):
        return [
            Span(
                _plain(resource.resource.attributes)["service.name"],
                span.name,
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.status.code == Status.STATUS_CODE_ERROR,
                _plain(span.attributes),
            )
            for request in list(self.requests)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == trace_id
        ]

    def Export(self, request, context):  # noqa: N802
        self.requests.append(request)
        return ExportTraceServiceResponse()

    async def respond(self, call):
        if call.path != "/v1/traces":
            return web.Response(status=404)
        reply = self.Export(ExportTraceServiceRequest.FromString(call.body), None)
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")
