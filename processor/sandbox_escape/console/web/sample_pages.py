"""The form that allows one sample's call, and the preview of every allow form."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import msgspec
from aiohttp import web
from msgspec.structs import replace

from sandbox_escape.console.auth import audit, globs
from sandbox_escape.console.findings import groups, search
from sandbox_escape.console.fleet import instances
from sandbox_escape.console.response_models import Finding, GroupDetail, StoredEntry, TrialResult
from sandbox_escape.console.rules.dry_run import Trial
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.rules.entries import SHARED, EntryKind, EntryRecord
from sandbox_escape.console.rules.normalization import normalize_fields
from sandbox_escape.console.rules.preview import build_preview
from sandbox_escape.console.rules.suggestion import is_confirmation_required, suggest_entry, suggest_text
from sandbox_escape.console.store.store import Json, NotFoundError
from sandbox_escape.console.web.render import build_redirect, build_url
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import get_form_status, read_form, read_json_body, read_preview_form
from sandbox_escape.console.web.rule_forms import (
    CONFIRMATION_REQUIRED_MESSAGE,
    Form,
    fields_to_form,
    form_to_fields,
    get_edited_fields,
)
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import AllowEntry, Text

_SUGGESTED_LIFETIME = timedelta(days=90)


class Allowing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    reason: Text
    confirm: bool = False  # Needed if the entry cannot be limited to the finding's call and user.


async def show_allow_form(context: RequestContext) -> web.Response:
    group, sample = await _load_group_and_sample(context, context.query)
    # Only the group's page passes a version, since only it shows every finding that a resolution covers.
    form = _build_suggested_form(sample) | {"version": context.query.get("version", "")}
    return await _render_page(context, "allow_sample", group, sample, form)


async def show_preview(context: RequestContext) -> web.Response:
    form = await read_preview_form(context.request)
    return await _render_page(context, "preview", *await _load_group_and_sample(context, form), form)


async def show_rules_preview(context: RequestContext) -> web.Response:
    form = await read_preview_form(context.request)
    return context.render_page("preview", 200, **await _build_preview_values(context, form))


async def save_allow_entry(context: RequestContext) -> web.Response:
    form, principal = await read_form(context.request), context.principal
    group, sample = await _load_group_and_sample(context, form)
    try:
        fields = _build_entry_fields(sample, form) | {"reason": form.get("reason") or None}
        stored = await _create_entry(context, sample, fields, is_confirmed="confirm" in form)
    except FieldError as error:
        return await _render_page(context, "allow_sample", group, sample, form, error)
    if group is None:
        return build_redirect(build_url("/rules", project=stored.project) + "#allowlist")
    if "resolve" in form:
        resolution = groups.Resolution(f"Allowlisted: {form['reason']}", form.get("version"))
        try:
            await context.store.run_write(groups.resolve_group, group.id, resolution, principal)
        except ConflictError:
            return build_redirect(build_url(f"/groups/{group.id}", unseen_since=resolution.version))
    return build_redirect(f"/groups/{group.id}#allowed")


async def allow_finding(context: RequestContext) -> StoredEntry:
    allow_request = parse_entry(await read_json_body(context.request), Allowing)
    sample = await context.services.read_in_scope(search.get_finding, context.request.match_info["finding_id"])
    fields = _suggest_fields(sample) | {"reason": allow_request.reason}
    return (await _create_entry(context, sample, fields, is_confirmed=allow_request.confirm)).to_response()


async def _create_entry(context: RequestContext, sample: Finding, fields: Json, *, is_confirmed: bool) -> EntryRecord:
    entry = parse_entry(fields, AllowEntry)
    if not is_confirmed and is_confirmation_required(entry, sample):
        raise FieldError(("confirm",), CONFIRMATION_REQUIRED_MESSAGE)
    project = sample.project if entry.projects == (escape_glob(sample.project),) else SHARED
    return await context.editor.create_entry(project, EntryKind.ALLOWLIST, fields)


async def _load_group_and_sample(
    context: RequestContext, form: Mapping[str, str]
) -> tuple[GroupDetail | None, Finding]:
    """The sample defaults to the group's most severe one. The group is None if the user can access only the finding."""
    if not form.get("finding"):
        group = await context.services.get_group(context.path_id)
        if not group.samples:
            raise NotFoundError("this group has no sample left; add an entry under Rules")
        return group, group.samples[0]
    sample = await context.services.read_in_scope(search.get_finding, unquote(form["finding"]))
    search.set_trace_urls([sample], context.services.trace_url)
    try:
        return await context.services.get_group(sample.group_id), sample
    except NotFoundError:
        return None, sample


async def _render_page(
    context: RequestContext,
    template: str,
    group: GroupDetail | None,
    sample: Finding,
    form: Mapping[str, str],
    error: FieldError | None = None,
) -> web.Response:
    values = {"group": group, "sample": sample} | await _build_preview_values(context, form, sample)
    return context.render_page(template, get_form_status(error), form=form, error=error, **values)


async def _build_preview_values(
    context: RequestContext, form: Mapping[str, str], sample: Finding | None = None
) -> Json:
    """Returns the values for preview.html. It uses a placeholder reason, since that is usually entered last."""
    try:
        fields = _build_entry_fields(sample, form) if sample else _read_entry_fields(form)
        entry = parse_entry(fields | {"reason": "this one"}, AllowEntry)
        preview_result = await build_preview(context.services, entry, sample)
    except FieldError as error:
        return {"preview": None, "preview_error": error}
    return {
        "preview": preview_result,
        "entry": entry,
        "dry_run_result": await _dry_run_entry(context, entry, form, sample) if form.get("trial", "").strip() else None,
        "lacks_directory": not form.get("directory", "").strip(),
        "needs_confirmation": sample and is_confirmation_required(entry, sample),
    }


async def _dry_run_entry(
    context: RequestContext, entry: AllowEntry, form: Mapping[str, str], sample: Finding | None
) -> TrialResult:
    dry_run = Trial(text=form["trial"], project=form.get("project", ""), directory=form.get("directory", ""))
    if len(entry.tools) == 1:
        dry_run = replace(dry_run, tool=globs.get_literal_name(entry.tools[0]) or "")
    if sample:
        dry_run = replace(dry_run, project=sample.project, tool=sample.tool, user=sample.user, source=sample.source)
    if context.editor.is_fleet_console:
        dry_run = replace(
            dry_run, profile=await context.services.read_in_scope(instances.get_project_profile, dry_run.project)
        )
    return await context.editor.dry_run_entry(entry, dry_run)


def _suggest_fields(sample: Finding) -> Json:
    expires = (datetime.now(UTC).date() + _SUGGESTED_LIFETIME).isoformat()
    return audit.dump_fields(suggest_entry(sample, "")) | {"expires": expires}


def _build_suggested_form(sample: Finding) -> Form:
    form = fields_to_form(EntryKind.ALLOWLIST, _suggest_fields(sample))
    return form | {"text": suggest_text(sample)} | ({"uses_text": "on"} if form["text"] else {})


def _read_entry_fields(form: Mapping[str, str]) -> Json:
    fields = normalize_fields(form_to_fields(EntryKind.ALLOWLIST, form))
    return fields | {"projects": fields["projects"] or [escape_glob(form.get("project", "").strip())]}


def _build_entry_fields(sample: Finding, form: Mapping[str, str]) -> Json:
    """If `form` lacks the entry's own fields, returns the suggested entry."""
    suggested = _suggest_fields(sample)
    if "projects" not in form:
        return suggested | {"expires": form.get("expires", suggested["expires"]) or None}
    submitted = {**form, "pattern_id": sample.pattern_id, "text": form.get("text", "") if "uses_text" in form else ""}
    fields = suggested | get_edited_fields(EntryKind.ALLOWLIST, submitted, suggested)
    return fields if fields["call"] else fields | {"example": None}
