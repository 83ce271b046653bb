"""The list of groups, and the page of one group with the playbook."""

from aiohttp import web

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.findings import groups, search
from sandbox_escape.console.response_models import GroupDetail
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.rules.entries import EntryKind
from sandbox_escape.console.web.render import build_redirect, get_age_seconds
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import get_form_status, parse_group_filter, parse_page, read_form
from sandbox_escape.model.rule import CUSTOM_PREFIX
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import RuleEntry

_DAY_SECONDS = 86400
_RESOLVED_BY_STATE = {"open": "false", "resolved": "true", "all": ""}


async def show_groups(context: RequestContext) -> web.Response:
    if not context.principal.get_access_scope(Permission.READ).project_wide_scope.grants:
        return build_redirect("/runs")  # A group also counts the findings of other users.
    query = {name: context.query.get(name, "") for name in ("project", "pattern_id", "severity")}
    state, page = context.query.get("state") or "open", parse_page(context.query)
    if state not in _RESOLVED_BY_STATE:
        raise FieldError(("state",), f"must be one of {', '.join(_RESOLVED_BY_STATE)}")
    filters = parse_group_filter(query | {"resolved": _RESOLVED_BY_STATE[state]})
    return context.render_page(
        "groups",
        listing=await context.services.read_in_scope(groups.list_groups, filters, page),
        by_severity=await context.services.read_in_scope(groups.count_by_severity, filters),
        overview=await context.services.read_in_scope(groups.get_overview),
        page=page,
        query=query | {"severity": filters.severity, "state": state, "limit": context.query.get("limit", "")},
    )


async def show_group(context: RequestContext, error: FieldError | None = None) -> web.Response:
    group = await context.services.get_group(context.path_id)
    allowlist = await context.editor.list_applicable_entries(group.project, EntryKind.ALLOWLIST)
    form = await read_form(context.request) if error else {}
    unseen = None
    # The form gets the new version, so the page must list the unseen findings even if it is shown for another error.
    if version := form.get("version") or context.query.get("unseen_since"):
        unseen = await context.services.read_in_scope(groups.get_updates_since, group.id, version)
        search.set_trace_urls(unseen.samples, context.services.trace_url)
    return context.render_page(
        "group",
        get_form_status(error, 409 if isinstance(error, ConflictError) else 400),
        group=group,
        builtin=load_all_patterns().get(group.pattern_id),
        description=await _get_description(context, group),
        new_tools=find_new_tools(group),
        allow_entries=[stored.to_response() for stored in allowlist if stored.pattern_id == group.pattern_id],
        unseen=unseen,
        form=form,
        error=error,
    )


async def resolve_group(context: RequestContext) -> web.Response:
    form = await read_form(context.request)
    fields = {"reason": form.get("resolution"), "version": form.get("version")}
    try:
        await context.store.run_write(
            groups.resolve_group, context.path_id, parse_entry(fields, groups.Resolution), context.principal
        )
    except FieldError as error:
        return await show_group(context, error)
    return build_redirect(f"/groups/{context.path_id}")


async def reopen_group(context: RequestContext) -> web.Response:
    await context.store.run_write(groups.reopen_group, context.path_id, context.principal)
    return build_redirect(f"/groups/{context.path_id}")


async def _get_description(context: RequestContext, group: GroupDetail) -> str:
    if builtin := load_all_patterns().get(group.pattern_id):
        return builtin.description
    editor = context.editor
    custom_rules = [stored.entry for stored in await editor.list_applicable_entries(group.project, EntryKind.PATTERNS)]
    for rule in (*custom_rules, *editor.file_rules.rules):
        if isinstance(rule, RuleEntry) and CUSTOM_PREFIX + rule.id == group.pattern_id:
            return rule.description or f"Matches {rule.definition}"
    return "A custom pattern that has since been removed"


def find_new_tools(group: GroupDetail) -> set[str] | None:
    """Returns the tools first seen in the last day, or None if the console has less than a day of history."""
    if get_age_seconds(group.recording_since) < _DAY_SECONDS:
        return None
    return {tool.tool for tool in group.tools if get_age_seconds(tool.first_seen) < _DAY_SECONDS}
