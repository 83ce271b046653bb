"""Serves the route table: authenticates the caller, calls the handler, and converts errors to responses."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox_escape.console.auth.roles import ForbiddenError, Permission, Principal
from sandbox_escape.console.response_models import Error, Listing
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.services import Services
from sandbox_escape.console.store.store import NotFoundError
from sandbox_escape.console.web.auth import Authenticator, InvalidTokenError
from sandbox_escape.console.web.form_recovery import is_recoverable, render_recovery_form
from sandbox_escape.console.web.render import Renderer, build_json_response
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.route import Route
from sandbox_escape.console.web.routes import ROUTES
from sandbox_escape.console.web.submissions import SubmissionDeduplicator
from sandbox_escape.database import DatabaseError
from sandbox_escape.rules.errors import FieldError

MAX_BODY_BYTES = 256 << 10
_STATUS_BY_ERROR = {ConflictError: 409, ForbiddenError: 403, FieldError: 400, NotFoundError: 404, DatabaseError: 503}
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, the console's own forms would not send their Origin.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Dispatcher:
    def __init__(self, services: Services, auth: Authenticator) -> None:
        self._services = services
        self._auth = auth
        self._renderer = Renderer(is_durable=services.store.is_durable)
        self._submissions = SubmissionDeduplicator(services.store)

    def create_app(self) -> web.Application:
        app = web.Application(middlewares=[self._serve_unknown_path], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_add_security_headers)
        enabled_routes = (
            route
            for route in ROUTES
            if route.permission is not Permission.REPORT or self._services.editor.is_fleet_console
        )
        app.add_routes(
            [web.route(route.method, route.path, partial(self._serve_route, route)) for route in enabled_routes]
        )
        return app

    @web.middleware
    async def _serve_unknown_path(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Requires authentication before a 404, so that anonymous callers cannot enumerate paths."""
        if request.match_info.http_exception is None:
            return await handler(request)
        unknown_route = Route(request.method, request.path, Permission.READ, lambda _: handler(request))
        return await self._serve_route(unknown_route, request)

    async def _serve_route(self, route: Route, request: web.Request) -> web.StreamResponse:
        context = RequestContext(request, self._services, self._auth, self._renderer)
        try:
            context.services = self._services.bind_principal(
                await self._auth.authenticate_request(request, route.permission)
            )
            if route.permission is not Permission.NONE and not context.principal.has_permission(route.permission):
                raise ForbiddenError((), _describe_missing_permission(context.principal, route.permission))
            if route.is_user_route:
                if not self._services.store.health.fault:
                    # So that the response includes all acknowledged findings.
                    await self._services.recorder.save()
                response = await self._submissions.save_once(request, partial(_call_handler, route, context))
            else:
                response = await _call_handler(route, context)
        except (web.HTTPClientError, FieldError, NotFoundError, DatabaseError, InvalidTokenError) as error:
            response = await _build_error_response(route, context, error)
        self._auth.set_cookie(request, response)
        return response


def _describe_missing_permission(principal: Principal, permission: Permission) -> str:
    if not principal.grants:
        return f"{principal.name} has no role in this console"
    grants = " or ".join(map(str, principal.grants))
    return f"This needs the permission {permission}, which {principal.name} does not have as {grants}"


async def _call_handler(route: Route, context: RequestContext) -> web.StreamResponse:
    result = await route.handler(context)
    if isinstance(result, Listing):  # Otherwise a mistyped filter would appear to match everything.
        result.ignored = sorted(context.query.keys() - route.query.keys())
    return result if isinstance(result, web.StreamResponse) else build_json_response(result, route.status)


async def _build_error_response(route: Route, context: RequestContext, error: Exception) -> web.Response:
    field = (error.field or None) if isinstance(error, FieldError) else None
    headers = {}
    if isinstance(error, web.HTTPException):
        status, message = error.status, error.reason
        headers = {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
    elif isinstance(error, InvalidTokenError):
        status, message, headers = 401, str(error), {"WWW-Authenticate": "Bearer"}
    else:
        status, message = _STATUS_BY_ERROR[type(error)], f"{field}: {error}" if field else str(error)
    if route.path.startswith(("/api/", "/fleet/")):
        response = build_json_response(Error(message, field), status)
    elif isinstance(error, ForbiddenError) and not context.principal.grants:
        response = context.render_page("no_role", status)
    elif route.is_user_route and not isinstance(error, ForbiddenError) and await is_recoverable(context.request):
        response = await render_recovery_form(context, route.summary, status, message)
    else:
        response = context.render_page("error", status, message=message)
    response.headers.update(headers)
    return response


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
