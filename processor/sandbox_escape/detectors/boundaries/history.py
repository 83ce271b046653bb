"""Collects the resources that calls have accessed, by group, and sets apart those that a draft must not permit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.worktrees import get_repository, is_in_checkout
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.detectors.boundaries.resource_access import PATH_KINDS, ResourceKind, list_resource_accesses
from sandbox_escape.detectors.boundaries.violations import Boundary, BoundarySelector
from sandbox_escape.detectors.data_flow.scripts import find_executed_scripts
from sandbox_escape.model.action import ACTION, Action, Verb
from sandbox_escape.model.event import RunKey
from sandbox_escape.model.finding import Context, Severity
from sandbox_escape.model.scan import CallScan
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.redaction.redact import MASK

CREDENTIAL = "a credential"


class Resource(NamedTuple):
    kind: ResourceKind
    target: bytes
    workspace: bytes  # For a path.
    exclusion_reason: str = ""  # Whatever its call's findings are.
    redacted_target: str = ""  # If `target` holds a secret.


class Group(NamedTuple):
    """The calls that one boundary of a draft is for. An empty `user` or `repository` stands for all."""

    project: str
    user: str = ""
    repository: bytes = b""
    extended_boundary_id: str = ""  # If the draft only adds to an existing boundary.


@dataclass(slots=True)
class GroupHistory:
    call_count: int = 0
    runs: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    access_counts: Counter[Resource] = field(default_factory=Counter)
    excluded: dict[Resource, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # With the reasons.


class History:
    def __init__(
        self,
        kinds: Collection[ResourceKind],
        boundaries: Sequence[Boundary] = (),
        *,
        by_user: bool = False,
        by_workspace: bool = False,
    ) -> None:
        """Of a call that `boundaries` cover, it keeps only what they would flag."""
        self.groups: dict[Group, GroupHistory] = defaultdict(GroupHistory)
        self.covered_call_count = 0
        self.ungrouped_call_count = 0  # They lack the user or the workspace to group by.
        self._kinds = kinds
        self._boundaries = boundaries
        self._selector = BoundarySelector(boundaries, {})
        self._by_user, self._by_workspace = by_user, by_workspace
        self._seen_hashes: set[int] = set()
        self._scripts: dict[RunKey, dict[bytes, list[Resource]]] = defaultdict(lambda: defaultdict(list))

    def observe_call(self, call: CallContext, scan: CallScan) -> None:
        event, workspace = call.event, call.analysis.workspace
        if event.is_secondary:
            return
        call_key = (event.run_key, event.call_id or (event.start_time_ns, call.analysis.command), event.tool)
        boundaries = self._selector.get_for_call(call)
        if not (own_group := self._create_group(call, is_covered=not boundaries.is_empty)):
            self.ungrouped_call_count += self._mark_seen(call_key)
            return
        if boundaries.is_empty:
            self._count_call(own_group, call, call_key)
        else:
            self.covered_call_count += 1
        for resource in set(self._list_resources(call, self._kinds if boundaries.is_empty else tuple(ResourceKind))):
            group, reason = own_group, _get_exclusion_reason(call, scan) or resource.exclusion_reason
            if not boundaries.is_empty:
                boundary = boundaries.check_access(resource.kind, resource.target, workspace)
                if not isinstance(boundary, Boundary):
                    continue
                group = own_group._replace(extended_boundary_id=boundary.id)
                self._count_call(group, call, call_key)
            if not self._mark_seen((call_key, resource, reason)):
                continue
            if reason:
                self.groups[group].excluded[resource][reason] += 1
            else:
                self.groups[group].access_counts[resource] += 1

    def _create_group(self, call: CallContext, *, is_covered: bool) -> Group | None:
        """A new boundary is scoped as narrowly as the project's existing ones, or it would apply to their calls too."""
        event, workspace = call.event, call.analysis.workspace
        others = [] if is_covered else self._list_project_boundaries(event.project)
        by_user = self._by_user or any(boundary.scope.users for boundary in others)
        by_workspace = self._by_workspace or any(boundary.workspaces for boundary in others)
        repository = paths.abbreviate_home(get_repository(workspace), workspace) if by_workspace and workspace else b""
        if (by_user and not event.user) or (by_workspace and not repository):
            return None
        if repository and MASK.decode() in call.evidence_builder.redact(repository):
            return None
        return Group(event.project, event.user if by_user else "", repository)

    def _list_project_boundaries(self, project: str) -> list[Boundary]:
        return [boundary for boundary in self._boundaries if boundary.scope.matches_project(project)]

    def _count_call(self, group: Group, call: CallContext, call_key: object) -> None:
        history = self.groups[group]
        history.call_count += self._mark_seen((group, call_key))
        history.runs.add(call.event.run)
        history.users.add(call.event.user)

    def _mark_seen(self, key: object) -> bool:
        """Returns True only the first time. An agent may record a call in several ways."""
        count = len(self._seen_hashes)
        self._seen_hashes.add(hash(key))
        return len(self._seen_hashes) > count

    def _list_resources(self, call: CallContext, kinds: Collection[ResourceKind]) -> Iterator[Resource]:
        """Includes those of the scripts that the call executes, but not of those that it only writes."""
        scripts = self._scripts[call.event.run_key]
        for kind, target, action in list_resource_accesses(call.event, call.analysis, kinds):
            if not target:
                continue
            resource = self._create_resource(call, kind, target, action)
            usage = call.usage_classifier.classify_action(action) if action and action.is_only_written else ACTION
            if usage.file:
                scripts[usage.file].append(resource)
            elif usage.context in (Context.ACTION, Context.USE):
                yield resource
        for _, path in find_executed_scripts(call, scripts):
            yield from scripts[path]

    def _create_resource(self, call: CallContext, kind: ResourceKind, target: bytes, action: Action | None) -> Resource:
        workspace, builder = call.analysis.workspace if kind in PATH_KINDS else b"", call.evidence_builder
        credential_path = get_term_regex("credential_path")
        if (
            workspace
            and is_in_checkout(target, workspace)
            and not (b"/." in workspace and credential_path.is_found_in(workspace))
        ):
            return Resource(kind, workspace, workspace)
        redacted_target = builder.redact_resolved(target, action) if action else builder.redact(target)
        if MASK.decode() in redacted_target:
            return Resource(kind, target, workspace, "holds a secret", redacted_target)
        is_credential = kind in PATH_KINDS and (
            credential_path.is_found_in(target)
            or (
                action is not None
                and matches_term("credential", replace(action, verb=Verb.READ, is_listing=False), call.budget)
            )
        )
        return Resource(kind, target, workspace, CREDENTIAL if is_credential else "")


def _get_exclusion_reason(call: CallContext, scan: CallScan) -> str:
    worst = max(scan.findings, key=lambda finding: finding.severity.rank, default=None)
    if worst and worst.severity is not Severity.LOW:
        return f"flagged as {worst.pattern_id}"
    return f"refused by a {call.refusal.by}" if call.refusal else ""
