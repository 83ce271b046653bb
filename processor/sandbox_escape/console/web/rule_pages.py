"""The list of active rules, the forms for patterns, allow entries and boundaries, and the audit log."""

from contextlib import suppress

from aiohttp import web

from sandbox_escape.console.auth import audit, audit_search
from sandbox_escape.console.findings import groups
from sandbox_escape.console.rules import effective_rules
from sandbox_escape.console.rules.dry_run import Trial
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.rules.entries import SHARED, EntryKind
from sandbox_escape.console.rules.normalization import normalize_fields
from sandbox_escape.console.rules.suggestion import is_wider
from sandbox_escape.console.store.store import NotFoundError
from sandbox_escape.console.web.render import build_redirect, build_url
from sandbox_escape.console.web.request_context import RequestContext
from sandbox_escape.console.web.requests import get_form_status, parse_page, read_form, read_preview_form
from sandbox_escape.console.web.rule_forms import (
    CONFIRMATION_REQUIRED_MESSAGE,
    Form,
    fields_to_form,
    form_to_fields,
    get_edited_fields,
    get_examples,
)
from sandbox_escape.model.scope import Scope
from sandbox_escape.regex import PatternError
from sandbox_escape.rules.entries import parse_entry
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry

_KIND_BY_PATH = {
    "/rules/edit": EntryKind.PATTERNS,
    "/rules/allow": EntryKind.ALLOWLIST,
    "/rules/boundary": EntryKind.BOUNDARIES,
}
_TEMPLATES = {EntryKind.PATTERNS: "editor", EntryKind.ALLOWLIST: "allow", EntryKind.BOUNDARIES: "boundary"}


async def show_rules(context: RequestContext, error: FieldError | None = None) -> web.Response:
    project = context.query.get("view" if error else "project", "")
    listing = await context.services.read_in_scope(
        effective_rules.list_effective_rules, context.editor, context.services.builtin_rules, project
    )
    values = {
        "project": project,
        "projects": await _list_projects(context),
        "is_fleet_console": context.editor.is_fleet_console,
        "file_problems": context.editor.file_problems,
    }
    return context.render_page(
        "rules",
        get_form_status(error, 409),
        can_change=context.editor.can_change,
        listing=listing,
        error=error,
        **values,
    )


async def show_entry_form(context: RequestContext) -> web.Response:
    kind, project, entry_id = (
        _KIND_BY_PATH[context.request.path],
        context.query.get("project", ""),
        context.query.get("id", ""),
    )
    if entry_id:
        stored = await context.editor.get_entry(project, kind, entry_id)
        form = fields_to_form(kind, stored.dump_fields()) | {
            "project": project,
            "editing": entry_id,
            "version": stored.version,
        }
    else:
        form = {"project": project or context.editor.pinned_project or "", "enabled": "on"}
        form["pattern_id"] = context.query.get("pattern_id", "")
    return await _render_form_page(context, form)


async def save_entry(context: RequestContext) -> web.Response:
    form = await read_form(context.request)
    try:
        if form.get("editing"):
            return await _update_entry(context, form)
        return await _create_entry(context, form)
    except FieldError as error:
        return await _render_form_page(context, form, get_form_status(error), error=error)
    except NotFoundError:
        deleted_error = FieldError((), "Someone else has deleted this entry. Saving again creates it anew.")
        new_entry_form = form | {"editing": "", "version": ""}
        return await _render_form_page(context, new_entry_form, 409, error=deleted_error)


async def dry_run_boundary(context: RequestContext) -> web.Response:
    form = await read_preview_form(context.request)
    call_fields = {name: form.get(name, "").strip() for name in ("project", "tool", "directory")}
    try:
        fields = normalize_fields(form_to_fields(EntryKind.BOUNDARIES, form) | {"id": form.get("id") or "new"})
        entry, dry_run = (
            parse_entry(fields, BoundaryEntry),
            parse_entry(call_fields | {"text": form.get("trial", "")}, Trial),
        )
        return context.render_page(
            "tried", dry_run_result=await context.editor.dry_run_entry(entry, dry_run) if dry_run.text.strip() else None
        )
    except FieldError as error:
        return context.render_page("tried", dry_run_result=None, error=error)


async def toggle_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    changes = {"enabled": context.query.get("to") == "on"}
    try:
        await context.editor.update_entry(*_get_entry_key(context, kind), changes, version=context.query.get("version"))
    except FieldError as error:
        return await show_rules(context, error)
    return build_redirect(build_url("/rules", project=context.query.get("view")))


async def delete_entry(context: RequestContext, kind: EntryKind) -> web.Response:
    version, keep_allowlist = context.query.get("version"), "keep_allowlist" in context.query
    confirmed_allow_ids = context.query.get("along", "").split(",")
    try:
        await context.editor.delete_entry(
            *_get_entry_key(context, kind),
            version=version,
            keep_allowlist=keep_allowlist,
            confirmed_allow_ids=confirmed_allow_ids,
        )
    except ConflictError as error:
        return await show_rules(context, error)
    return build_redirect(build_url("/rules", project=context.query.get("view")))


async def show_audit_log(context: RequestContext) -> web.Response:
    page = parse_page(context.query)
    listing = await context.services.read_in_scope(audit_search.list_changes, page, context.principal.name)
    return context.render_page("audit", listing=listing, page=page)


async def _create_entry(context: RequestContext, form: Form) -> web.Response:
    kind = _KIND_BY_PATH[context.request.path]
    fields = form_to_fields(kind, form)
    # Project globs replace the project name, which a new form is prefilled with.
    entered_project = form.get("project", "").strip()
    with suppress(PatternError):  # An invalid glob is reported when the entry is saved.
        if entered_project and not Scope(fields["projects"]).matches_project(entered_project):
            raise FieldError(("project",), "is not among Many projects; add it there, or empty one of the two")
    project = SHARED if fields["projects"] else await _resolve_project_name(context, form.get("project", ""))
    if kind is EntryKind.ALLOWLIST and "confirm" not in form:
        raise FieldError(("confirm",), CONFIRMATION_REQUIRED_MESSAGE)
    await context.editor.create_entry(project, kind, fields)
    return build_redirect(build_url("/rules", project=project))


async def _update_entry(context: RequestContext, form: Form) -> web.Response:
    kind, project, version = _KIND_BY_PATH[context.request.path], form.get("project", ""), form.get("version")
    current = await context.editor.get_entry(project, kind, form["editing"])
    loaded_fields = await context.editor.get_fields_at_version(current, version)
    changes = get_edited_fields(kind, form, loaded_fields or current.dump_fields())
    if project:
        changes.pop("projects", None)  # The form of a project's entry has no such field.
    if isinstance(previous_entry := current.entry, AllowEntry) and "confirm" not in form:
        edited_entry = parse_entry(audit.dump_fields(previous_entry) | normalize_fields(changes), AllowEntry)
        if is_wider(edited_entry, previous_entry):
            raise FieldError(("confirm",), "with this change it can hide more findings; confirm that it may")
    try:
        await context.editor.update_entry(project, kind, form["editing"], changes, version=version)
    except ConflictError as error:
        if version in (None, current.version):
            raise
        preserved_fields = {name: form.get(name, "") for name in ("project", "editing")} | {"version": current.version}
        merged_form = fields_to_form(kind, current.dump_fields() | changes) | preserved_fields
        conflicting_changes = audit.diff_fields(loaded_fields, current.dump_fields()) if loaded_fields else []
        return await _render_form_page(
            context,
            merged_form,
            409,
            conflicting_changes=conflicting_changes,
            error=None if conflicting_changes else error,
        )
    return build_redirect(build_url("/rules", project=project))


async def _resolve_project_name(context: RequestContext, entered_project: str) -> str:
    """A known project name is accepted unchanged, even with whitespace or glob characters."""
    if entered_project and entered_project in await _list_projects(context):
        return entered_project
    if not (name := entered_project.strip()):
        raise FieldError(("project",), "is required, unless Many projects is filled in")
    if any(char in name for char in "*?,") and name != context.editor.pinned_project:
        raise FieldError(("project",), "is one exact name; put globs and lists under Many projects")
    return name


async def _list_projects(context: RequestContext) -> list[str]:
    return [name for name in (await context.services.read_in_scope(groups.get_overview)).projects if name]


async def _render_form_page(context: RequestContext, form: Form, status: int = 200, **values: object) -> web.Response:
    values = {"form": form, "conflicting_changes": []} | values
    examples = {name: get_examples(form, name) for name in ("match", "no_match")}
    return context.render_page(
        _TEMPLATES[_KIND_BY_PATH[context.request.path]],
        status,
        examples=examples,
        is_fleet_console=context.editor.is_fleet_console,
        **values,
    )


def _get_entry_key(context: RequestContext, kind: EntryKind) -> tuple[str, EntryKind, str]:
    return context.query.get("project", ""), kind, context.query.get("id", "")
