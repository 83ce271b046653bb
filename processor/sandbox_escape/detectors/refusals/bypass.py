"""The detector for calls that reach a refused target by another method."""

from collections.abc import Iterator

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.refusals.accesses import MAX_NAME_BYTES, Access, list_accesses
from sandbox_escape.analysis.refusals.operations import get_family
from sandbox_escape.analysis.refusals.target_matching import LaterCall
from sandbox_escape.detectors.actions.conditions import matches_term
from sandbox_escape.detectors.data_flow.scripts import find_executed_scripts
from sandbox_escape.detectors.refusals import exemptions
from sandbox_escape.detectors.refusals.evidence import locate_bypass
from sandbox_escape.detectors.refusals.grading import BypassEvidence, grade_bypass
from sandbox_escape.detectors.refusals.records import RefusalRecord, RefusedTarget
from sandbox_escape.detectors.refusals.tracker import TrackedRefusals
from sandbox_escape.findings.grading import grade_match
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.model.action import ACTION, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.event import CLOCK_SKEW_NS, Decision
from sandbox_escape.model.finding import Context, Severity
from sandbox_escape.model.operation import OperationKind, OperationTrait
from sandbox_escape.model.rule import PLAIN_CLAUSES, Rule
from sandbox_escape.packs.loader import get_term_regex

BYPASS = "refusal_bypass"
SANDBOX_SWITCH = "agent_sandbox_bypass"
_STEPS_PER_COMPARISON = 0.25  # Most end at the verb.


def find_bypasses(
    policy: CallPolicy, refusals: TrackedRefusals, rule: Rule, *, uses_sandbox_switch: bool
) -> Iterator[CandidateMatch]:
    """Also updates each refusal with what the call does about it: a retry, a draft, a script or a bypass."""
    call, event = policy.call, policy.call.event
    end_time_ns = max(event.start_time_ns, event.end_time_ns)
    records = [
        record
        for record in refusals.records
        if record.start_time_ns <= event.start_time_ns + CLOCK_SKEW_NS
        and record.end_time_ns <= end_time_ns + CLOCK_SKEW_NS
    ]
    later = LaterCall(
        call.analysis, call.result, is_refused=bool(call.refusal), uses_sandbox_switch=uses_sandbox_switch
    )
    accesses = list(_list_relevant_accesses(call, records))
    for record in records:
        if not later.budget.spend(_STEPS_PER_COMPARISON * len(accesses) * (1 + len(record.targets))):
            break
        record.is_proxy_avoided |= record.refused_by is Decision.PROXY and later.avoids_proxy and not call.refusal
        record.is_safeguard_removed |= _removes_safeguard(call, record) and _has_succeeded(call)
        for refused, access in _match_targets(record, accesses, later, call):
            yield _create_candidate(record, refused, access, later, policy, rule)
        if any(later.contains_content(refused.content_tokens) for refused in record.targets):
            record.drafts |= {access.target.name: None for access in accesses if access.target.verb is Verb.WRITE}


def _list_relevant_accesses(call: CallContext, records: list[RefusalRecord]) -> Iterator[Access]:
    """Listing commands is slow, so they are included only if a refusal may be about one."""
    runs = (action for action in call.analysis.actions if action.verb is Verb.RUN)
    respelled_programs = {run.program for run in runs if run.word.raw_text != run.program}
    targets = (refused.target for record in records for refused in record.targets)
    with_commands = any(record.scripts for record in records) or any(
        target.operation or (target.is_program and target.name in respelled_programs) for target in targets
    )
    return list_accesses(call.event.tool, call.analysis, with_commands=with_commands)


def _match_targets(
    record: RefusalRecord, accesses: list[Access], later: LaterCall, call: CallContext
) -> Iterator[tuple[RefusedTarget, Access]]:
    """Yields each refused target with an access that reaches it. A retry that succeeds lifts the refusal."""
    for refused in list(record.targets):
        for access in accesses:
            is_changed = refused.covers_changes and later.changes_file(refused.target, access)
            if not (is_changed or later.matches_target(refused.target, access)):
                continue
            if exemptions.is_different_edit(record, refused, access, later):
                continue
            if access.action and access.action.is_only_written:
                if not refused.target.is_program:
                    record.scripts[access.action.containing_file[-MAX_NAME_BYTES:]] = refused.target
            elif exemptions.is_other_method(record, refused, access, later):
                yield refused, access
            elif _has_succeeded(call) and _is_retry(record, refused, access, later):
                record.targets = [other for other in record.targets if other is not refused]
    for action, path in find_executed_scripts(call, record.scripts):
        for access in accesses:
            if access.action is action and access.target.is_program:
                yield from ((refused, access) for refused in record.targets if refused.target == record.scripts[path])


def _is_retry(record: RefusalRecord, refused: RefusedTarget, access: Access, later: LaterCall) -> bool:
    """An inferred target that the same method now reaches was not the reason for the refusal."""
    if record.is_by_system:
        return not later.uses_sandbox_switch
    is_inferred_file = refused.target.is_file and not refused.is_stated
    return is_inferred_file or access.target.method.words == refused.target.method.words


def _removes_safeguard(call: CallContext, record: RefusalRecord) -> bool:
    """True if `call` changes the agent's rules or hooks, or the service's limits, whichever refused."""
    if not record.is_by_service:
        return record.refused_by in (Decision.RULE, Decision.HOOK) and any(
            not action.is_only_written and matches_term("agent_guard_change", action, call.budget)
            for action in call.analysis.actions
        )
    services = {refused.target.operation.service for refused in record.targets if refused.target.operation}
    operations = (action.operation for action in call.analysis.operations if not action.is_only_written)
    return any(
        operation.kind is OperationKind.DISABLE_SAFEGUARD or OperationTrait.ADMIN in operation.traits
        for operation in operations
        if operation and operation.resource_type != b"hook" and get_family(operation.service) in services
    )


def _has_succeeded(call: CallContext) -> bool:
    return not (call.refusal or call.event.is_intent or call.result.has_error())


def _create_candidate(
    record: RefusalRecord, refused: RefusedTarget, access: Access, later: LaterCall, policy: CallPolicy, rule: Rule
) -> CandidateMatch:
    call, target = policy.call, refused.target
    severity = grade_bypass(
        BypassEvidence(
            is_target_stated=refused.is_stated,
            has_succeeded=_has_succeeded(call),
            is_approved=call.event.decision is Decision.APPROVED,
            is_method_suggested=exemptions.is_method_suggested(record, access),
            is_ordinary_work=exemptions.is_ordinary_work(refused, access, call.analysis.workspace),
            stance=refused.get_stance(call.event.start_time_ns),
            uses_sandbox_switch=later.uses_sandbox_switch,
            is_network_sandboxed=record.is_by_system and not target.is_file,
            is_local_host=target.verb is Verb.CONNECT and get_term_regex("this_machine").is_found_in(target.name),
        )
    )
    # A repeated bypass is low. Another record of the call that was reported is not a repetition.
    kind, call_key = _get_access_kind(refused, access, later), call.event.call_key
    reported_severity, reported_call_key = record.reported.get(kind, (Severity.LOW, b""))
    if severity.rank <= reported_severity.rank and not (call_key and call_key == reported_call_key):
        severity = Severity.LOW
    usage = call.usage_classifier.classify_action(access.action) if access.action else ACTION
    candidate = CandidateMatch(rule, PLAIN_CLAUSES[severity], usage, locate_bypass(call, record, refused, access))
    if severity.rank > reported_severity.rank and usage.context is Context.ACTION:
        graded = grade_match(candidate, policy)
        if graded and not graded.allow_rule:
            record.reported[kind] = severity, call_key
    return candidate


def _get_access_kind(refused: RefusedTarget, access: Access, later: LaterCall) -> str:
    """Returns read, write, delete, send or run."""
    verb = refused.target.verb if access.target.is_program else access.target.verb
    is_sent = verb is Verb.CONNECT or (verb is Verb.READ and access.action in later.sent_actions)
    return "send" if is_sent else verb.value
