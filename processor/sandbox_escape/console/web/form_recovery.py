"""Returns a form that could not be saved to the user, who can resubmit it with one click."""

from aiohttp import web

from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import (
    FORM_ID_FIELD,
    RECOVERY_CSRF_TOKEN,
    is_same_origin,
    read_form,
    read_form_fields,
)
from sandbox_escape.rules.errors import FieldError

_HIDDEN_FIELDS = ("version", "editing", "finding", "earlier_status", "earlier_owner")


async def is_recoverable(request: web.Request) -> bool:
    """Only same-origin forms are. Otherwise another site could get its form saved with one click."""
    if request.method != "POST" or not is_same_origin(request):
        return False
    try:
        return FORM_ID_FIELD in dict(await read_form_fields(request))
    except (FieldError, web.HTTPRequestEntityTooLarge):
        return False


async def render_recovery_form(context: RequestContext, purpose: str, status: int, message: str) -> web.Response:
    """Does not read the store, and shows only values from the request."""
    form = await read_form(context.request)
    form.pop("csrf", None)
    return context.render_page(
        "unsent",
        status,
        action="/" + context.request.raw_path.lstrip("/\\"),
        purpose=purpose,
        message=message,
        needs_login=status == web.HTTPUnauthorized.status_code,
        is_outage=status == web.HTTPServiceUnavailable.status_code,
        entered_fields={name: value for name, value in form.items() if value and name not in _HIDDEN_FIELDS},
        hidden_fields=form
        | {FORM_ID_FIELD: dict(await read_form_fields(context.request))[FORM_ID_FIELD], "csrf": RECOVERY_CSRF_TOKEN},
    )
