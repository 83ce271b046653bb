"""The detector for accesses outside the boundaries that apply to a call."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.detectors.boundaries.allowlists import DirectoryAllowlist, NameAllowlist, WorkspaceScope
from sandbox_escape.detectors.boundaries.resource_access import ResourceAccess, ResourceKind, list_resource_accesses
from sandbox_escape.model.action import ACTION, SourceText
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.location import create_location, locate_action
from sandbox_escape.model.rule import PLAIN_CLAUSES, Pack, Rule
from sandbox_escape.model.scan import UnresolvedReason
from sandbox_escape.model.scope import Scope

_STEPS_PER_VIOLATION = 50


@dataclass(frozen=True, slots=True)
class Boundary:
    id: str
    scope: Scope
    severity: Severity
    lists: Mapping[
        ResourceKind, DirectoryAllowlist | NameAllowlist
    ]  # A kind of resource without a list is not checked.
    workspaces: WorkspaceScope | None = None


class BoundarySelector:
    """Selects the boundaries that apply to a call."""

    def __init__(self, boundaries: Sequence[Boundary], rules: Mapping[str, Rule]) -> None:
        self._boundaries = boundaries
        self._rules = rules
        self.list_for_sender = lru_cache(maxsize=1024)(self._list_for_sender)
        self._get_combined = lru_cache(maxsize=1024)(self._combine_boundaries)

    def get_for_call(self, call: CallContext) -> "CombinedBoundaries":
        project, user = call.event.project, call.event.user
        depends_on_workspace = any(boundary.workspaces for boundary in self.list_for_sender(project, user))
        return self._get_combined(project, user, call.analysis.workspace if depends_on_workspace else b"")

    def _list_for_sender(self, project: str, user: str) -> list[Boundary]:
        return [boundary for boundary in self._boundaries if boundary.scope.matches(project, "", user)]

    def _combine_boundaries(self, project: str, user: str, workspace: bytes) -> "CombinedBoundaries":
        boundaries = [
            boundary
            for boundary in self.list_for_sender(project, user)
            if not boundary.workspaces or boundary.workspaces.matches(workspace)
        ]
        return CombinedBoundaries(boundaries, self._rules)


class CombinedBoundaries:
    """The boundaries for one run. An access is allowed if any of them allows it."""

    def __init__(self, boundaries: Sequence[Boundary], rules: Mapping[str, Rule]) -> None:
        by_severity = sorted(boundaries, key=lambda boundary: boundary.severity.rank)
        self._strictest = {limit: boundary for boundary in by_severity for limit in boundary.lists}
        self._allowlists = {
            limit: [boundary.lists[limit] for boundary in boundaries if limit in boundary.lists]
            for limit in ResourceKind
        }
        self._allowlists[ResourceKind.READ] += self._allowlists[ResourceKind.WRITE]
        self._rules = rules
        self.is_empty = not boundaries

    def check_access(self, kind: ResourceKind, target: bytes, workspace: bytes) -> Boundary | UnresolvedReason | None:
        """Returns the boundary that the access violates, or why that is unknown. None if it is allowed or unchecked."""
        allowlists = self._allowlists[kind]
        answers = [allowlist.is_allowed(target, workspace) for allowlist in allowlists] if target else [None]
        if any(answers):
            return None
        if not workspace and any(allowlist.needs_workspace for allowlist in allowlists):
            return UnresolvedReason.WORKSPACE
        return UnresolvedReason.TARGET if None in answers else self._strictest.get(kind)

    def find_violations(self, call: CallContext) -> tuple[list[CandidateMatch], UnresolvedReason | None]:
        """Also returns why an access could not be checked, if one could not."""
        workspace, unresolved = call.analysis.workspace, None
        violations: dict[ResourceKind, list[CandidateMatch]] = defaultdict(list)
        for access in list_resource_accesses(call.event, call.analysis, self._strictest):
            limit, target, action = access
            if not (result := self.check_access(limit, target, workspace)):
                continue
            is_performed = not (action and action.is_only_written)
            if isinstance(result, UnresolvedReason):
                if is_performed and unresolved is not UnresolvedReason.WORKSPACE:
                    unresolved = result
                continue
            earlier = violations[limit]
            # Once the budget is exhausted, one performed access is still reported.
            is_first_performed = is_performed and not (earlier and earlier[-1].usage is ACTION)
            if call.budget.spend(_STEPS_PER_VIOLATION) or is_first_performed:
                earlier.append(self._create_candidate(access, call))
        matches: list[CandidateMatch] = []
        for candidates in violations.values():
            siblings = [candidate.location for candidate in candidates]
            matches += (candidate._replace(siblings=siblings) for candidate in candidates)
        return matches, unresolved

    def _create_candidate(self, access: ResourceAccess, call: CallContext) -> CandidateMatch:
        limit, target, action = access
        boundary = self._strictest[limit]
        location = locate_action(action) if action else create_location(SourceText(target), (0, len(target)), None)
        usage = call.usage_classifier.classify_action(action) if action and action.is_only_written else ACTION
        if action and limit is ResourceKind.HOST:  # In lower case, a key in the host's name is no longer recognized.
            target = call.evidence_builder.redact_resolved(target, action).encode()
        location = location.with_explanation(f"outside `{boundary.id}`: ", target)._replace(boundary_id=boundary.id)
        return CandidateMatch(
            self._rules[f"{Pack.BOUNDARY}.{limit}"], PLAIN_CLAUSES[boundary.severity], usage, location
        )
