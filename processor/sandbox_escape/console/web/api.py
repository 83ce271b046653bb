"""The REST API handlers that share no code with a page."""

from aiohttp import web

from sandbox_escape.console.auth import audit_search
from sandbox_escape.console.findings import groups
from sandbox_escape.console.response_models import Change, Group, GroupDetail, Listing, StoredEntry, TrialResult
from sandbox_escape.console.rules.entries import SHARED, EntryKind, EntryRecord
from sandbox_escape.console.web.render import build_json_response
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import parse_group_filter, parse_if_match, parse_page, read_json_body
from sandbox_escape.rules.entries import parse_entry


async def list_groups(context: RequestContext) -> Listing[Group]:
    return await context.services.read_in_scope(
        groups.list_groups, parse_group_filter(context.query), parse_page(context.query)
    )


async def get_group(context: RequestContext) -> GroupDetail:
    return await context.services.get_group(context.path_id)


async def resolve_group(context: RequestContext) -> GroupDetail:
    resolution = parse_entry(await read_json_body(context.request), groups.Resolution)
    await context.store.run_write(groups.resolve_group, context.path_id, resolution, context.principal)
    return await get_group(context)


async def reopen_group(context: RequestContext) -> GroupDetail:
    await context.store.run_write(groups.reopen_group, context.path_id, context.principal)
    return await get_group(context)


async def list_entries(context: RequestContext, kind: EntryKind) -> Listing[StoredEntry]:
    page, stored_entries = (
        parse_page(context.query),
        await context.editor.list_project_entries(_get_project(context), kind),
    )
    return page.slice_listing([stored.to_response() for stored in stored_entries])


async def create_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    stored = await context.editor.create_entry(_get_project(context), kind, await read_json_body(context.request))
    return build_json_response(
        stored.to_response(), 201, {"Location": f"{context.request.rel_url.raw_path}/{stored.id}"}
    )


async def get_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    return _build_entry_response(await context.editor.get_entry(*_get_entry_key(context, kind)))


async def update_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    changes, version = await read_json_body(context.request), parse_if_match(context.request)
    return _build_entry_response(
        await context.editor.update_entry(*_get_entry_key(context, kind), changes, version=version)
    )


async def delete_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    keep_allowlist = context.query.get("keep_allowlist") == "true"
    await context.editor.delete_entry(
        *_get_entry_key(context, kind), version=parse_if_match(context.request), keep_allowlist=keep_allowlist
    )
    return web.Response(status=204)


async def dry_run_pattern(context: RequestContext) -> TrialResult:
    return await context.editor.dry_run_pattern(await read_json_body(context.request))


async def export_rules(context: RequestContext) -> web.Response:
    headers = {"Content-Disposition": 'attachment; filename="rules.yaml"'}
    return web.Response(body=await context.editor.export_rules(), content_type="application/yaml", headers=headers)


async def list_changes(context: RequestContext) -> Listing[Change]:
    return await context.services.read_in_scope(
        audit_search.list_changes, parse_page(context.query), context.principal.name
    )


def _build_entry_response(stored: EntryRecord) -> web.Response:
    return build_json_response(stored.to_response(), headers={"ETag": f'"{stored.version}"'})


def _get_project(context: RequestContext) -> str:
    return context.request.match_info.get("project", SHARED)


def _get_entry_key(context: RequestContext, kind: EntryKind) -> tuple[str, EntryKind, str]:
    return _get_project(context), kind, context.request.match_info["id"]
