"""Named tokens, as a page and in the API."""

from datetime import UTC, datetime, timedelta

from aiohttp import web

from sandbox_escape.console.auth import tokens
from sandbox_escape.console.auth.tokens import TokenRequest
from sandbox_escape.console.response_models import Listing, NewToken, Token
from sandbox_escape.console.rules.normalization import normalize_fields, split_globs
from sandbox_escape.console.web.render import build_redirect
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import parse_page, read_form, read_json_body
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError


async def list_tokens(context: RequestContext) -> Listing[Token]:
    return await context.store.run_read(tokens.list_tokens, parse_page(context.query))


async def create_token(context: RequestContext) -> NewToken:
    token_request = parse_entry(normalize_fields(await read_json_body(context.request)), TokenRequest)
    return await context.store.run_write(tokens.create_token, token_request, context.principal)


async def delete_token(context: RequestContext) -> web.Response:
    await context.store.run_write(tokens.revoke_token, context.path_id, context.principal)
    return web.Response(status=204)


async def show_tokens(context: RequestContext, status: int = 200, **values: object) -> web.Response:
    expires = datetime.now(UTC).date() + timedelta(days=tokens.DEFAULT_LIFETIME_DAYS)
    values = {"form": {"expires": expires.isoformat()}, "created": None} | values
    return context.render_page(
        "tokens", status, listing=await list_tokens(context), page=parse_page(context.query), **values
    )


async def save_token_form(context: RequestContext) -> web.Response:
    form = await read_form(context.request)
    fields: dict[str, object] = {name: form.get(name) or None for name in ("name", "role", "expires")}
    fields |= {name: split_globs(form.get(name, "")) for name in ("projects", "users")}
    try:
        for name in ("projects", "users"):
            if form.get(name, "").strip() and not fields[name]:
                raise FieldError((name,), "names nothing; leave it empty for all")
        created = await context.store.run_write(
            tokens.create_token, parse_entry(fields, TokenRequest), context.principal
        )
    except FieldError as error:
        return await show_tokens(context, 400, form=form, error=error)
    return await show_tokens(context, 201, created=created)


async def revoke_token(context: RequestContext) -> web.Response:
    await delete_token(context)
    return build_redirect("/tokens")
