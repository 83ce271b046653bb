"""Previews which recent findings an allow entry would have suppressed.

A finding gets the detector's result or is undecided.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.findings import samples, search
from sandbox_escape.console.response_models import Finding
from sandbox_escape.console.rules.suggestion import get_scanned_user, is_complete_text
from sandbox_escape.console.services import Services
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import groups
from sandbox_escape.detectors.text.match_search import find_clause_matches
from sandbox_escape.findings.allow_text import allows_match
from sandbox_escape.model.budget import create_unlimited_budget
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.rule import CUSTOM_PREFIX, OPTIONAL_PACKS, AllowConstraints, AllowRule, Clause, Profile, Rule
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.redaction.snippets import INVISIBLE_TEXT_PATTERN_ID
from sandbox_escape.regex import Regex, escape
from sandbox_escape.rules.compiling import compile_allow_entry, compile_rule
from sandbox_escape.rules.schema import AllowEntry, RuleEntry

RECENT_PER_SEVERITY = 100  # Per severity, so that many low findings cannot hide a high one.
MAX_GROUPS = 20  # The most severe, then the most recent.


@dataclass(slots=True)
class Preview:
    checked_count: int = 0
    suppressed: list[Finding] = field(default_factory=list)  # The most severe first.
    partial_count: int = 0  # The suppressed findings with another match that the entry does not cover.
    undecided: list[Finding] = field(default_factory=list)  # They lack the data that the entry tests.
    skipped_group_count: int = 0
    is_sample_missed: bool = False
    is_sample_undecided: bool = False
    has_expired: bool = False

    @property
    def alertable_count(self) -> int:
        return sum(finding.severity.pages for finding in self.suppressed)


async def build_preview(services: Services, entry: AllowEntry, sample: Finding | None = None) -> Preview:
    """Raises FieldError if the entry does not compile. A sample is checked however old it is."""
    allow_rule = compile_allow_entry(entry)
    recent_findings, skipped_group_count = await services.read_in_scope(_list_recent_findings, allow_rule)
    if sample and all(finding.finding_id != sample.finding_id for finding in recent_findings):
        recent_findings.append(sample)
    custom_rules = (await services.editor.load_active_rules()).rules
    preview = await asyncio.to_thread(evaluate_allow_rule, allow_rule, recent_findings, custom_rules)
    preview.skipped_group_count = skipped_group_count
    preview.has_expired = entry.has_expired(datetime.now(UTC))
    if sample:
        preview.is_sample_undecided = any(finding.finding_id == sample.finding_id for finding in preview.undecided)
        is_suppressed = any(finding.finding_id == sample.finding_id for finding in preview.suppressed)
        preview.is_sample_missed = not (is_suppressed or preview.is_sample_undecided)
    search.set_trace_urls(preview.suppressed, services.trace_url)
    return preview


def _list_recent_findings(db: Db, access_scope: AccessScope, allow_rule: AllowRule) -> tuple[list[Finding], int]:
    query = groups.select().filter_by(pattern_id=allow_rule.pattern_id)
    rows = db.execute(query.order_by(groups.c.severity.desc(), groups.c.last_seen.desc()))
    matching_rows = (row for row in rows if row.project == "other" or allow_rule.scope.matches_project(row.project))
    group_ids = [row.id for row in matching_rows if access_scope.has_grant_for(row.project)]
    latest_rows = (
        row
        for group_id in group_ids[:MAX_GROUPS]
        for row in samples.list_latest_rows(db, group_id, RECENT_PER_SEVERITY)
    )
    rows_by_id = {row.id: row for row in latest_rows if access_scope.can_access(row.project, row.user_name)}
    return [search.row_to_finding(rows_by_id[key]) for key in sorted(rows_by_id, reverse=True)], len(
        group_ids[MAX_GROUPS:]
    )


def evaluate_allow_rule(
    allow_rule: AllowRule, recent_findings: Sequence[Finding], custom_rules: Sequence[RuleEntry]
) -> Preview:
    rules = [rule for rule in load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS) if rule.id == allow_rule.pattern_id]
    rules += [compile_rule(entry) for entry in custom_rules if CUSTOM_PREFIX + entry.id == allow_rule.pattern_id]
    preview, constraints = Preview(checked_count=len(recent_findings)), allow_rule.constraints or AllowConstraints()
    for finding in recent_findings:
        if not allow_rule.scope.matches(finding.project, finding.tool, get_scanned_user(finding)):
            continue
        actions = finding.deeds or (finding.action,)
        decidable = _remove_undecidable(constraints, finding, actions[0])
        action_results = [
            decidable.matches(finding.severity, finding.context, finding.source, action.encode(), finding.fingerprint)
            for action in actions
        ]
        if not action_results[0]:
            continue
        if decidable != constraints or (allow_rule.text and not _has_scanned_line(finding)):
            preview.undecided.append(finding)
            continue
        text, (start, end) = finding.snippet.encode(), finding.highlight
        match = len(finding.snippet[:start].encode()), len(finding.snippet[:end].encode())
        rule = next((candidate for candidate in rules if candidate.scope.matches_project(finding.project)), None)
        rule = rule or _build_literal_rule(allow_rule.pattern_id, text[slice(*match)])
        if allows_match(allow_rule, rule, text, match, create_unlimited_budget()):
            preview.suppressed.append(finding)
            located_matches = (
                located_match
                for clause in rule.clauses
                for located_match in find_clause_matches(text, rule, clause, [allow_rule], create_unlimited_budget())
            )
            if not (all(action_results) and all(allow_rules for _, allow_rules in located_matches)):
                preview.partial_count += 1
    preview.suppressed.sort(key=lambda finding: -finding.severity.rank)
    return preview


def _remove_undecidable(constraints: AllowConstraints, finding: Finding, action: str) -> AllowConstraints:
    """Returns `constraints` without those that the stored finding cannot be tested against."""
    if constraints.call and len(constraints.call) != len(finding.fingerprint):  # One of them is from another release.
        constraints = replace(constraints, call=None)
    if (action or not finding.snippet) and not is_complete_text(action):
        constraints = replace(constraints, paths=None, hosts=None, does=constraints.does if action else frozenset())
    return constraints


def _has_scanned_line(finding: Finding) -> bool:
    return is_complete_text(finding.snippet) and finding.pattern_id != INVISIBLE_TEXT_PATTERN_ID


def _build_literal_rule(pattern_id: str, match: bytes) -> Rule:
    """For a pattern that only an instance's own files define."""
    return Rule(pattern_id, (Clause(Regex(escape(match.decode())), Severity.LOW),))
