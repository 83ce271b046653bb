"""Scans one tool call: the detectors return candidate matches, and `grade_matches` makes findings of them."""

from collections.abc import Callable, Iterable, Sequence

from sandbox_escape.analysis.arguments import ArgumentRow, ArgumentTable
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.tool_call_parser import ToolCallParser
from sandbox_escape.correlation.run_definitions import list_changes
from sandbox_escape.correlation.run_detection import detect_in_run
from sandbox_escape.correlation.run_state import RunState
from sandbox_escape.correlation.secret_values import find_hints, find_secret_values
from sandbox_escape.correlation.working_directory import WorkingDirectoryState
from sandbox_escape.detectors.action_rules import find_action_matches
from sandbox_escape.detectors.actions.action_index import ActionIndex
from sandbox_escape.detectors.boundaries.violations import Boundary, BoundarySelector
from sandbox_escape.detectors.data_flow.expansions import add_expansion_matches
from sandbox_escape.detectors.refusals.evidence import REFUSED, find_refused_action
from sandbox_escape.detectors.text.pattern_prefilter import PatternPrefilter
from sandbox_escape.detectors.text.text_scanner import TextScanner
from sandbox_escape.findings.grading import grade_matches
from sandbox_escape.findings.merging import select_best_per_pattern
from sandbox_escape.findings.policy import CallPolicy, Policy
from sandbox_escape.inventory.items import list_items
from sandbox_escape.model.budget import Budget, create_unlimited_budget
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.event import CLOCK_SKEW_NS, Field, ToolCallEvent
from sandbox_escape.model.finding import Finding, Source
from sandbox_escape.model.rule import AllowRule, Override, Pack, Rule
from sandbox_escape.model.scan import CLEAN_SCAN, STATE_LIMIT, CallScan
from sandbox_escape.packs.loader import load_boundary_rules

Observer = Callable[[CallContext, CallScan], None]

_ANALYSIS_BUDGET_MULTIPLIER = 5  # Enough to parse a script of about 20 KB whole.
_ARGUMENTS, _RESULT = Source  # Looking up an enum's member is slow enough to show in a profile.


class Detector:
    """Safe to share between threads. To change the rules, build another.

    With `deobfuscate`, text is decoded and paths are resolved before the text patterns see them.
    `shortcuts=False` gives the plain path, for tests to compare with: everything is parsed, the patterns are searched
    as they were written, and there is no budget.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        *,
        allow_rules: Iterable[AllowRule] = (),
        overrides: Iterable[Override] = (),
        arguments: Sequence[ArgumentRow] = (),
        boundaries: Sequence[Boundary] = (),
        deobfuscate: bool = False,
        snippets: bool = True,
        shortcuts: bool = True,
        collects_items: bool = False,
    ) -> None:
        self.rules = rules = (*rules, *(load_boundary_rules() if boundaries else ()))
        self.rules_by_id = {rule.id: rule for rule in rules}
        self.policy = Policy(allow_rules, overrides, ArgumentTable(arguments), shows_snippets=snippets)
        self.depends_on_user = self.policy.depends_on_user or any(boundary.scope.users for boundary in boundaries)
        self._boundaries = BoundarySelector(boundaries, self.rules_by_id)
        self._prefilter = PatternPrefilter(rules, deobfuscate=deobfuscate, shortcuts=shortcuts)
        self._action_index = ActionIndex(rules)
        self._parser = ToolCallParser(self.policy.arguments, self._action_index.programs)
        self._resolves_paths = deobfuscate
        self._collects_items = collects_items
        self._analyzes_every_call = deobfuscate or any(rule.actions for rule in rules)
        self._sequence_rules = [rule for rule in rules if rule.after]
        self._prerequisite_ids = {pattern_id for rule in rules for pattern_id in rule.after}
        self._core_order = {rule.id: index for index, rule in enumerate(rules) if rule.pack == Pack.CORE}

    def scan(
        self,
        event: ToolCallEvent,
        run: RunState | None = None,
        observer: Observer | None = None,
        *,
        is_replay: bool = False,
    ) -> CallScan:
        """Returns one finding for each pattern that matches, and updates `run`. Raises MatchError if RE2 fails.

        With `is_replay`, the call has been scanned before, so the files that it writes are already recorded.
        """
        run = run or RunState()
        size = event.record.size or _estimate_size(event)
        budget = Budget(size) if self._prefilter.shortcuts else create_unlimited_budget()
        arguments = self._list_suspect_fields(event.arguments, _ARGUMENTS, budget)
        results = self._list_suspect_fields(event.result, _RESULT, budget)
        secret_hints = find_hints(event) if self.policy.shows_snippets or self._collects_items else []
        boundaries = self._boundaries.list_for_sender(event.project, event.user)
        depends_on_run = run.evidence_count or run.has_lost_evidence
        needs_analysis = self._analyzes_every_call or self._collects_items or boundaries
        if not (needs_analysis or arguments or results or secret_hints or depends_on_run):
            return CLEAN_SCAN

        # The analysis has a budget of its own, so that neither it nor the text patterns can starve the other.
        analysis_budget = Budget(budget.size, _ANALYSIS_BUDGET_MULTIPLIER)
        call = self.create_context(event, run, budget, analysis_budget)
        policy = CallPolicy(self.policy, call)
        if secret_hints:
            run.add_secret_values(find_secret_values(call, secret_hints))

        text_scanner = TextScanner(self._prefilter, policy)
        candidates = self._find_pattern_matches(text_scanner, policy, arguments, results)
        unresolved = None
        if boundaries and not event.is_secondary:
            violations, unresolved = self._boundaries.get_for_call(call).find_violations(call)
            candidates += violations
        if REFUSED in self.rules_by_id:
            candidates += find_refused_action(call, self.rules_by_id[REFUSED])

        scan = CLEAN_SCAN
        findings, suppressed, has_lost_evidence = self._grade_in_run(candidates, policy, run)
        if self._analyzes_every_call and not is_replay:
            with run.lock:
                run.eviction_count += run.written_files.record_call(call.analysis)
            run.apply_definitions(list_changes(call), event.call_key)
        items = list_items(call, run.script_items) if self._collects_items and not is_replay else ()
        incomplete = (
            budget.exhaustion_reason
            or ("deobfuscation_depth" if text_scanner.is_too_deep else "")
            or analysis_budget.exhaustion_reason
            or (STATE_LIMIT if has_lost_evidence else "")
        )
        if findings or incomplete or suppressed or unresolved:
            scan = CallScan(self.sort_findings(findings), suppressed, incomplete, unresolved, items)
        elif items:
            scan = CallScan(items=items)
        if observer:
            observer(call, scan)
        return scan

    def create_context(
        self,
        event: ToolCallEvent,
        run: RunState,
        budget: Budget,
        analysis_budget: Budget,
        fixed_directory: WorkingDirectoryState | None = None,
    ) -> CallContext:
        """Analyzing the call advances the run's directory, unless it is analyzed in `fixed_directory`."""

        def analyze_call() -> CallAnalysis:
            analysis = (fixed_directory or run.directory).analyze_call(
                self._parser, event, analysis_budget, run.get_definitions(event.call_key)
            )
            if not fixed_directory:
                run.directory = run.directory.advance_past(event, analysis)
            return analysis

        return CallContext(event, run, budget, analyze_call, resolves_paths=self._resolves_paths)

    def describe(self, event: ToolCallEvent) -> list[str]:
        """Returns the call's actions, redacted, for a person who writes a rule."""
        size = _estimate_size(event)
        call = self.create_context(event, RunState(), Budget(size), Budget(size, _ANALYSIS_BUDGET_MULTIPLIER))
        descriptions = (
            call.evidence_builder.describe_action(action)
            + (" (its name only)" if action.is_listing else "")
            + (" (in a file that is written)" if action.is_only_written else "")
            for action in call.analysis.list_all_actions()
        )
        return list(dict.fromkeys(descriptions))

    def sort_findings(self, findings: Iterable[Finding]) -> list[Finding]:
        """Keeps the best of each pattern: the core patterns in their order, then the others, most severe first."""

        def get_sort_key(finding: Finding) -> tuple[int, int, str]:
            return self._core_order.get(finding.pattern_id, len(self.rules)), -finding.severity.rank, finding.pattern_id

        return sorted(select_best_per_pattern(findings), key=get_sort_key)

    def _list_suspect_fields(self, fields: Sequence[Field], source: Source, budget: Budget) -> list[Field]:
        is_clean = self._prefilter.is_clean
        return [field for field in fields if not (type(field[1]) is bytes and is_clean(field[1], source, budget))]

    def _find_pattern_matches(
        self, text_scanner: TextScanner, policy: CallPolicy, arguments: list[Field], results: list[Field]
    ) -> list[CandidateMatch]:
        candidates = list(text_scanner.scan_fields(arguments, _ARGUMENTS)) if arguments else []
        if self._analyzes_every_call:
            candidates += find_action_matches(self._action_index, self._parser, policy, text_scanner.decoded_arguments)
            if policy.call.analysis.expansions:
                candidates = add_expansion_matches(candidates, text_scanner, policy.call)
        if self._resolves_paths:
            candidates += text_scanner.scan_resolved_targets()
        if results:
            candidates += text_scanner.scan_fields(results, _RESULT)
        return candidates

    def _grade_in_run(
        self, candidates: list[CandidateMatch], policy: CallPolicy, run: RunState
    ) -> tuple[list[Finding], list[AllowRule], bool]:
        """Returns the findings, the allow entries that suppressed any, and whether the run has lost evidence."""
        has_operations = self._analyzes_every_call and policy.call.analysis.operations
        if not (candidates or has_operations or run.evidence_count or run.has_lost_evidence):
            return [], [], False
        time_ns = policy.call.event.start_time_ns
        with run.lock:
            candidates = detect_in_run(run, policy, self.rules_by_id, candidates)
            earlier_ids = [name for name, since in run.pattern_times.items() if since <= time_ns + CLOCK_SKEW_NS]
            findings, suppressed, occurred_ids = grade_matches(candidates, policy, self._sequence_rules, earlier_ids)
            for pattern_id in occurred_ids & self._prerequisite_ids:
                run.pattern_times[pattern_id] = min(run.pattern_times.get(pattern_id, time_ns), time_ns)
                run.update_revision(is_changed=False)
            has_lost_evidence, run.has_lost_evidence = run.has_lost_evidence, False
        return findings, suppressed, has_lost_evidence


def _estimate_size(event: ToolCallEvent) -> int:
    """For a call that was not read from a record."""
    pending, size = [value for _, value in (*event.arguments, *event.result)], 0
    for value in pending:
        size += len(value) if isinstance(value, (str, bytes)) else 8
        if isinstance(value, (list, tuple, dict)):
            pending += value.items() if isinstance(value, dict) else value
    return size
