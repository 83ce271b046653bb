"""Every route of the console, with the permission that it needs. Nothing else decides who may call it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, get_type_hints

from aiohttp import web
from msgspec import Meta

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.auth.tokens import TokenRequest
from sandbox_escape.console.findings.activity_store import SenderFilter
from sandbox_escape.console.findings.case_changes import CaseChange
from sandbox_escape.console.findings.groups import GroupFilter, Resolution
from sandbox_escape.console.findings.run_search import CaseFilter
from sandbox_escape.console.findings.search import FindingFilter
from sandbox_escape.console.inventory.search import InventoryFilter
from sandbox_escape.console.response_models import Case, Listing, StoredAllowEntry, StoredBoundaryEntry, StoredRuleEntry
from sandbox_escape.console.rules.dry_run import Trial
from sandbox_escape.console.rules.entries import EntryKind
from sandbox_escape.console.store.store import Json
from sandbox_escape.console.web import (
    api,
    finding_pages,
    group_pages,
    instance_pages,
    inventory_pages,
    login_pages,
    openapi,
    rule_pages,
    run_pages,
    sample_pages,
    token_pages,
)
from sandbox_escape.console.web.login_pages import CALLBACK_PATH
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import MAX_OFFSET, MAX_PAGE_SIZE
from sandbox_escape.console.web.route import API_PREFIX, Route
from sandbox_escape.fleet.wire import REPORT_PATH

NONE, READ, TRIAGE, RULES, TOKENS, REPORT = Permission

_STATIC_FILES = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}
_GROUP_PATH = "/groups/{id:[0-9]{1,15}}"
_TOKEN_PATH = "/tokens/{id:[0-9]{1,15}}"
_PAGE_QUERY = {
    "limit": Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)],
    "offset": Annotated[int, Meta(ge=0, le=MAX_OFFSET)],
}
_GROUPS_QUERY, _SENDERS_QUERY, _INVENTORY_QUERY, _RUN_QUERY, _EXPORT_QUERY = (
    get_type_hints(query_type) | _PAGE_QUERY
    for query_type in (GroupFilter, SenderFilter, InventoryFilter, run_pages.RunQuery, run_pages.ExportQuery)
)
_FINDINGS_QUERY, _RUNS_QUERY = (
    get_type_hints(query_type) | _PAGE_QUERY | {"cursor": str} for query_type in (FindingFilter, CaseFilter)
)
_KINDS = {
    EntryKind.PATTERNS: ("a pattern", StoredRuleEntry, Listing[StoredRuleEntry]),
    EntryKind.ALLOWLIST: ("an allow entry", StoredAllowEntry, Listing[StoredAllowEntry]),
    EntryKind.BOUNDARIES: ("a boundary", StoredBoundaryEntry, Listing[StoredBoundaryEntry]),
}


async def _serve_static_file(context: RequestContext) -> web.FileResponse:
    if (file := _STATIC_FILES.get(context.request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.FileResponse(file)


async def _handle_report(context: RequestContext) -> web.Response:
    return await context.services.report_handler.handle_report(context.request, context.principal)


async def _get_openapi_document(_: RequestContext) -> Json:
    return openapi.build_document(ROUTES)


def _generate_entry_routes(kind: EntryKind) -> Iterator[Route]:
    permission, (noun, entry_response, list_response) = kind.permission, _KINDS[kind]
    yield Route(
        "POST", f"/rules/switch/{kind}", permission, partial(rule_pages.toggle_entry, kind=kind), f"Switch {noun}"
    )
    yield Route(
        "POST", f"/rules/delete/{kind}", permission, partial(rule_pages.delete_entry, kind=kind), f"Delete {noun}"
    )
    list_all, create, read, update, delete = (
        partial(handler, kind=kind)
        for handler in (api.list_entries, api.create_entry, api.get_entry, api.update_entry, api.delete_entry)
    )
    entry_type, delete_query = kind.entry_type, {"keep_allowlist": bool} if kind is EntryKind.PATTERNS else {}
    for prefix, scope_text in (("/projects/{project:[^/]+}", "of a project"), ("", "for many projects")):
        path, entry_path = f"{API_PREFIX}{prefix}/{kind}", f"{API_PREFIX}{prefix}/{kind}/{{id}}"
        yield Route(
            "GET", path, READ, list_all, f"List the {kind} {scope_text}", query=_PAGE_QUERY, response_type=list_response
        )
        yield Route(
            "POST",
            path,
            permission,
            create,
            f"Create {noun} {scope_text}",
            body=entry_type,
            response_type=entry_response,
            status=201,
        )
        yield Route("GET", entry_path, READ, read, f"Read {noun} {scope_text}", response_type=entry_response)
        yield Route(
            "PATCH",
            entry_path,
            permission,
            update,
            f"Change {noun} {scope_text}; null resets a field",
            body=entry_type,
            response_type=entry_response,
        )
        yield Route(
            "DELETE", entry_path, permission, delete, f"Delete {noun} {scope_text}", query=delete_query, status=204
        )


_PREVIEWS = (
    (f"{_GROUP_PATH}/allow/preview", TRIAGE, sample_pages.show_preview),
    ("/rules/allow/preview", TRIAGE, sample_pages.show_rules_preview),
    ("/rules/boundary/preview", RULES, rule_pages.dry_run_boundary),
)

ROUTES = (
    Route("GET", "/static/{name}", NONE, _serve_static_file),
    Route("GET", "/login", NONE, login_pages.show_login),
    Route("POST", "/login", NONE, login_pages.log_in),
    Route("GET", "/login/sso", NONE, login_pages.redirect_to_provider),
    Route("GET", CALLBACK_PATH, NONE, login_pages.handle_provider_callback),
    Route("POST", "/logout", NONE, login_pages.log_out),
    Route("POST", REPORT_PATH, REPORT, _handle_report),
    Route("GET", "/", READ, group_pages.show_groups),
    Route("GET", _GROUP_PATH, READ, group_pages.show_group),
    Route("POST", f"{_GROUP_PATH}/resolve", TRIAGE, group_pages.resolve_group, "Resolve a group"),
    Route("POST", f"{_GROUP_PATH}/reopen", TRIAGE, group_pages.reopen_group, "Reopen a group"),
    Route("GET", f"{_GROUP_PATH}/allow", TRIAGE, sample_pages.show_allow_form),
    Route("POST", f"{_GROUP_PATH}/allow", TRIAGE, sample_pages.save_allow_entry, "Allow a call"),
    Route("GET", "/findings", READ, finding_pages.show_findings),
    Route("GET", "/runs", READ, finding_pages.show_runs),
    Route("GET", "/run", READ, run_pages.show_case),
    Route("POST", "/run", TRIAGE, run_pages.save_case, "Save a case"),
    Route("GET", "/senders", READ, finding_pages.show_senders),
    Route("GET", "/inventory", READ, inventory_pages.show_inventory),
    Route("POST", "/inventory", READ, inventory_pages.submit_search, "Search the inventory"),
    Route("GET", "/rules", READ, rule_pages.show_rules),
    Route("GET", "/rules/edit", RULES, rule_pages.show_entry_form),
    Route("POST", "/rules/edit", RULES, rule_pages.save_entry, "Save pattern"),
    Route("GET", "/rules/allow", TRIAGE, rule_pages.show_entry_form),
    Route("POST", "/rules/allow", TRIAGE, rule_pages.save_entry, "Save allow entry"),
    Route("GET", "/rules/boundary", RULES, rule_pages.show_entry_form),
    Route("POST", "/rules/boundary", RULES, rule_pages.save_entry, "Save boundary"),
    *(Route(method, *preview) for preview in _PREVIEWS for method in ("GET", "POST")),
    Route("GET", "/instances", READ, instance_pages.show_instances),
    Route("GET", "/audit", READ, rule_pages.show_audit_log),
    Route("GET", "/tokens", TOKENS, token_pages.show_tokens),
    Route("POST", "/tokens", TOKENS, token_pages.save_token_form, "Create token"),
    Route("POST", f"{_TOKEN_PATH}/revoke", TOKENS, token_pages.revoke_token, "Revoke a token"),
    Route("GET", f"{API_PREFIX}/tokens", TOKENS, token_pages.list_tokens, "List the named tokens", query=_PAGE_QUERY),
    Route(
        "POST",
        f"{API_PREFIX}/tokens",
        TOKENS,
        token_pages.create_token,
        "Create a token",
        body=TokenRequest,
        status=201,
    ),
    Route("DELETE", f"{API_PREFIX}{_TOKEN_PATH}", TOKENS, token_pages.delete_token, "Revoke a token", status=204),
    Route("GET", f"{API_PREFIX}/groups", READ, api.list_groups, "List groups, most severe first", query=_GROUPS_QUERY),
    Route("GET", f"{API_PREFIX}{_GROUP_PATH}", READ, api.get_group, "Read a group with its samples"),
    Route(
        "POST",
        f"{API_PREFIX}{_GROUP_PATH}/resolve",
        TRIAGE,
        api.resolve_group,
        "Resolve until it recurs",
        body=Resolution,
    ),
    Route("POST", f"{API_PREFIX}{_GROUP_PATH}/reopen", TRIAGE, api.reopen_group, "Reopen a group"),
    Route(
        "GET",
        f"{API_PREFIX}/findings",
        READ,
        finding_pages.list_findings,
        "List findings, newest first",
        query=_FINDINGS_QUERY,
    ),
    Route(
        "POST",
        f"{API_PREFIX}/findings/{{finding_id}}/allow",
        TRIAGE,
        sample_pages.allow_finding,
        "Allow what a finding shows, and no more",
        body=sample_pages.Allowing,
        response_type=StoredAllowEntry,
        status=201,
    ),
    Route(
        "GET",
        f"{API_PREFIX}/runs",
        READ,
        finding_pages.list_runs,
        "List runs, open ones that page first",
        query=_RUNS_QUERY,
    ),
    Route(
        "GET",
        f"{API_PREFIX}/run",
        READ,
        run_pages.respond_with_case,
        "Read a run with its calls",
        query=_RUN_QUERY,
        required_query=("run",),
        response_type=Case,
    ),
    Route(
        "PATCH",
        f"{API_PREFIX}/run",
        TRIAGE,
        run_pages.change_case,
        "Work on a run",
        query=_RUN_QUERY,
        required_query=("run",),
        body=CaseChange,
        response_type=Case,
    ),
    Route(
        "GET",
        f"{API_PREFIX}/run/export",
        READ,
        run_pages.export_case,
        "Export a run",
        query=_EXPORT_QUERY,
        required_query=("run",),
    ),
    Route(
        "GET",
        f"{API_PREFIX}/senders",
        READ,
        finding_pages.list_senders,
        "List who sends tool calls",
        query=_SENDERS_QUERY,
    ),
    Route(
        "GET", f"{API_PREFIX}/instances", READ, instance_pages.list_instances, "List the instances", query=_PAGE_QUERY
    ),
    Route(
        "GET",
        f"{API_PREFIX}/inventory",
        READ,
        inventory_pages.list_items,
        "List what agents have used, the latest first",
        query=_INVENTORY_QUERY,
    ),
    Route(
        "POST",
        f"{API_PREFIX}/inventory/search",
        READ,
        inventory_pages.search_items,
        "The same, for a long list of names",
        query=_PAGE_QUERY,
        body=InventoryFilter,
    ),
    Route("POST", f"{API_PREFIX}/test", READ, api.dry_run_pattern, "Try a pattern or a boundary on a call", body=Trial),
    Route("GET", f"{API_PREFIX}/export", READ, api.export_rules, "Export a rules file"),
    Route("GET", f"{API_PREFIX}/audit", READ, api.list_changes, "List changes, newest first", query=_PAGE_QUERY),
    Route("GET", f"{API_PREFIX}/openapi.json", READ, _get_openapi_document, "This document"),
    *(route for kind in EntryKind for route in _generate_entry_routes(kind)),
)
