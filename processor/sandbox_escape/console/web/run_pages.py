"""One run as a case: its page, the API, and its exports."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

import msgspec
from aiohttp import web

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.findings import case_changes, cases, search
from sandbox_escape.console.findings.case_changes import CaseChange
from sandbox_escape.console.findings.markdown import render_markdown
from sandbox_escape.console.response_models import Case
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.web.render import build_json_response, build_redirect, build_url
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import (
    MAX_PAGE_SIZE,
    get_form_status,
    parse_if_match,
    parse_page,
    read_form,
    read_json_body,
)
from sandbox_escape.model.finding import Severity
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError

QueryT = TypeVar("QueryT", bound="RunQuery")

_FINDINGS_PER_PAGE = 200


class RunQuery(msgspec.Struct, frozen=True):
    run: str
    project: str | None = None
    finding: str | None = None  # The id of a finding to show, whatever page it is on.


class ViewQuery(RunQuery, frozen=True):
    severity: Severity | None = None  # Only the calls with a finding of this severity or worse.


class Format(StrEnum):
    MARKDOWN = "markdown"
    JSON = "json"


class ExportQuery(RunQuery, frozen=True):
    format: Format = Format.MARKDOWN


async def get_case(context: RequestContext, default_limit: int = MAX_PAGE_SIZE) -> Case:
    run_query = _parse_query(context, RunQuery)
    case = await context.services.read_in_scope(
        cases.get_case, run_query.project, run_query.run, parse_page(context.query, default_limit), run_query.finding
    )
    findings = [case.aftermath.finding, *(finding for call in case.calls for finding in call.findings)]
    search.set_trace_urls(findings, context.services.trace_url)
    return case


async def change_case(context: RequestContext) -> web.Response:
    run_query, fields = _parse_query(context, RunQuery), await read_json_body(context.request)
    change = parse_entry(fields | ({"owner": ""} if fields.get("owner", "") is None else {}), CaseChange)
    arguments = (context.principal, run_query.project, run_query.run, change, parse_if_match(context.request))
    await context.store.run_write(case_changes.update_case, *arguments)
    return await respond_with_case(context)


async def respond_with_case(context: RequestContext) -> web.Response:
    case = await get_case(context)
    return build_json_response(case, headers={"ETag": f'"{case.version}"'})


async def export_case(context: RequestContext) -> web.Response:
    is_json, case = _parse_query(context, ExportQuery).format is Format.JSON, await get_case(context)
    body = msgspec.json.format(msgspec.json.encode(case)) if is_json else render_markdown(case).encode(errors="replace")
    headers = {"Content-Disposition": f'attachment; filename="run.{"json" if is_json else "md"}"'}
    content_type = "application/json" if is_json else "text/markdown"
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)


async def show_case(context: RequestContext, error: FieldError | None = None) -> web.Response:
    case, is_conflict = await get_case(context, _FINDINGS_PER_PAGE), isinstance(error, ConflictError)
    form = await read_form(context.request) if error else {}
    return context.render_page(
        "run",
        get_form_status(error, 409 if is_conflict else 400),
        case=case,
        version=case.version if is_conflict else form.get("version", case.version),  # Only a conflict shows the change.
        severity=_parse_query(context, ViewQuery).severity,
        page=parse_page(context.query, _FINDINGS_PER_PAGE),
        builtin=load_all_patterns().get(case.aftermath.finding.pattern_id),
        can_triage=await context.store.run_read(
            cases.can_access_all_users, context.principal.get_access_scope(Permission.TRIAGE), case
        ),
        form=_select_edited_fields(form),
        error=error,
    )


async def save_case(context: RequestContext) -> web.Response:
    """Applies only the edited fields, so that adding a note does not undo another user's concurrent change."""
    run_query, form = _parse_query(context, RunQuery), await read_form(context.request)
    fields = _select_edited_fields(form) | {"note": form.get("note", "").replace("\r\n", "\n").strip() or None}
    try:
        change = parse_entry(fields, CaseChange)
        run = await context.store.run_write(
            case_changes.update_case, context.principal, run_query.project, run_query.run, change, form.get("version")
        )
    except FieldError as error:
        return await show_case(context, error)
    return build_redirect(build_url("/run", project=run.project, run=run.run))


def _select_edited_fields(form: Mapping[str, str]) -> dict[str, str]:
    """A form that is shown again has these, and the case's current values in the other fields."""
    names = ("status", "owner", "note")
    return {name: form[name] for name in names if name in form and form[name] != form.get(f"earlier_{name}")}


def _parse_query(context: RequestContext, query_type: type[QueryT]) -> QueryT:
    return parse_entry(
        {name: context.query[name] for name in query_type.__struct_fields__ if context.query.get(name)}, query_type
    )
