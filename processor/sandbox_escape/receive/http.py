"""The OTLP/HTTP receiver. Responses and errors use the request's encoding."""

from aiohttp import web

from sandbox_escape.otlp.compression import DECOMPRESSOR_FACTORIES
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RETRY_AFTER_SECONDS, RefusalReason, RefusedError
from sandbox_escape.receive.access import AccessConfig
from sandbox_escape.receive.request import IncomingRequest, RequestHandler
from sandbox_escape.receive.uploads import BodyReader

JSON, PROTOBUF = "application/json", "application/x-protobuf"
_CONTENT_TYPES = (JSON, PROTOBUF, "application/protobuf")
_ERROR_HEADERS = {
    RefusalReason.BUSY: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    RefusalReason.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    RefusalReason.WRONG_METHOD: {"Allow": "POST"},
}


def create_otlp_app(handler: RequestHandler, access: AccessConfig) -> web.Application:
    body_reader = BodyReader()

    async def handle_export(request: web.Request) -> web.Response:
        is_json = request.content_type == JSON
        try:
            access.check_authorization(request.headers.get("Authorization", ""))
            signal, encoding = _route_request(request), _parse_content_encoding(request)
            sender = str(request.get_extra_info("peername"))
            await handler.accept_request(
                IncomingRequest(signal, await body_reader.read_body(request), encoding, is_json, sender)
            )
        except RefusedError as error:
            handler.record_refusal(error)
            return _build_error_response(error, is_json=is_json)
        return web.Response(body=b"{}" if is_json else b"", content_type=JSON if is_json else PROTOBUF)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_export)
    return app


def _route_request(request: web.Request) -> Signal:
    # Any path prefix is accepted: Langfuse, for example, posts to /api/public/otel/v1/traces.
    signal = next((signal for signal in Signal if request.path.rstrip("/").endswith(signal.http_path)), None)
    if signal is None:
        raise RefusedError(RefusalReason.NOT_FOUND, "post to /v1/traces, /v1/logs or /v1/metrics")
    if request.method != "POST":
        raise RefusedError(RefusalReason.WRONG_METHOD, "use POST")
    if request.content_type not in _CONTENT_TYPES:
        raise RefusedError(RefusalReason.UNSUPPORTED, f"Content-Type must be {PROTOBUF} or {JSON}")
    return signal


def _parse_content_encoding(request: web.Request) -> str:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("", "identity", "none"):
        return ""
    if encoding not in DECOMPRESSOR_FACTORIES:
        raise RefusedError(RefusalReason.UNSUPPORTED, "Content-Encoding must be gzip, deflate or zstd")
    return encoding


def _build_error_response(error: RefusedError, *, is_json: bool) -> web.Response:
    status, headers = error.reason.http_status, _ERROR_HEADERS.get(error.reason)
    if is_json:
        body = {"code": error.reason.grpc_code, "message": str(error)}
        return web.json_response(body, status=status, headers=headers)
    serialized_status = error.build_status().SerializeToString()
    return web.Response(body=serialized_status, status=status, headers=headers, content_type=PROTOBUF)
