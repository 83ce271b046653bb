"""Logging in and out."""

import secrets
from logging import WARNING

from aiohttp import web

from sandbox_escape.console.auth.oidc import (
    FLOW_TIMEOUT_SECONDS,
    BrowserState,
    OidcProvider,
    SignInError,
    read_destination,
)
from sandbox_escape.console.auth.role_bindings import GROUP_OVERAGE_MESSAGE
from sandbox_escape.console.web.auth import INVALID_TOKEN_MESSAGE, InvalidTokenError, is_secure, set_session_cookie
from sandbox_escape.console.web.render import build_redirect
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import read_form
from sandbox_escape.telemetry.log import log

CALLBACK_PATH = "/login/callback"
_FLOW_COOKIE = "sandbox_escape_sign_in"
_MAX_DESTINATION_LENGTH = 1000  # It is part of the `state` parameter, whose length providers limit.


async def show_login(context: RequestContext) -> web.Response:
    return context.render_page("login", next=context.query.get("next", "/"), problem="")


async def log_in(context: RequestContext) -> web.Response:
    form = await read_form(context.request)
    destination, problem = _sanitize_redirect_path(form.get("next", "/")), INVALID_TOKEN_MESSAGE
    try:
        if await context.auth.log_in_with_token(form.get("token", ""), context.request):
            return build_redirect(destination)
    except InvalidTokenError as error:
        problem = str(error)
    return context.render_page("login", 401, next=destination, problem=problem)


async def redirect_to_provider(context: RequestContext) -> web.Response:
    # Reused, so that several tabs can sign in at once.
    existing_secret = context.request.cookies.get(_FLOW_COOKIE, "")
    browser = _build_browser_state(
        context, existing_secret if existing_secret.isascii() and existing_secret.isalnum() else secrets.token_hex(32)
    )
    destination = _sanitize_redirect_path(context.query.get("next", "/"))
    try:
        authorization_url = await _get_provider(context).build_authorization_url(
            browser, destination if len(destination) < _MAX_DESTINATION_LENGTH else "/"
        )
    except SignInError as error:
        return _render_sign_in_failure(context, 502, str(error), destination)
    response = build_redirect(authorization_url)
    set_session_cookie(context.request, response, _FLOW_COOKIE, browser.secret, FLOW_TIMEOUT_SECONDS)
    return response


async def handle_provider_callback(context: RequestContext) -> web.Response:
    provider, browser = (
        _get_provider(context),
        _build_browser_state(context, context.request.cookies.get(_FLOW_COOKIE, "")),
    )
    state, error_code = context.query.get("state", ""), context.query.get("error", "")
    destination = _sanitize_redirect_path(read_destination(state))
    try:
        if error_code == "invalid_scope" and provider.verify_state(browser, state).has_added_groups:
            # Keycloak lists every scope of the realm, also those that this client may not request.
            context.services.observer.log_problem(WARNING, "the provider refused the scope groups; set --oidc-scopes")
            return build_redirect(
                await provider.build_authorization_url(browser, destination, may_request_groups=False)
            )
        if not (code := context.query.get("code")):
            # Anyone can craft a link with any text, so `error` is shown only if it is a short identifier.
            suffix = f" ({error_code})" if error_code.isidentifier() and len(error_code) < 40 else ""
            advice = "; check --oidc-scopes" if error_code == "invalid_scope" else ""
            raise SignInError(f"the provider refused{suffix}{advice}")
        person = await provider.finish_sign_in(browser, provider.verify_state(browser, state), code)
    except SignInError as error:
        return _render_sign_in_failure(context, 401, str(error), destination)
    principal = provider.access_file.resolve_principal(person)
    if not principal.grants:
        log(WARNING, "a person signed in and got no role", person=principal.name, cause=principal.no_role_reason)
    elif person.has_group_overage:
        log(
            WARNING,
            "a person signed in without their groups' roles",
            person=principal.name,
            cause=GROUP_OVERAGE_MESSAGE,
        )
    await context.auth.log_in(context.request, principal, person)
    return build_redirect(destination)


async def log_out(context: RequestContext) -> web.Response:
    response = build_redirect("/login")
    await context.auth.log_out(context.request, response)
    return response


def _get_provider(context: RequestContext) -> OidcProvider:
    if context.auth.provider is None:
        raise web.HTTPNotFound
    return context.auth.provider


def _build_browser_state(context: RequestContext, secret: str) -> BrowserState:
    base_url = (
        context.services.public_url or f"{'https' if is_secure(context.request) else 'http'}://{context.request.host}"
    )
    return BrowserState(secret, base_url.rstrip("/") + CALLBACK_PATH)


def _render_sign_in_failure(context: RequestContext, status: int, cause: str, destination: str) -> web.Response:
    context.services.observer.log_problem(WARNING, "a sign-in failed", cause=cause, address=context.request.remote)
    return context.render_page("login", status, next=destination, problem=f"You are not signed in: {cause}")


def _sanitize_redirect_path(path: str) -> str:
    is_local_path = (
        path.startswith("/") and not path.startswith(("//", "/\\")) and path.isascii() and path.isprintable()
    )
    return path if is_local_path else "/"
