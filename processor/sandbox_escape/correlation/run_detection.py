"""Runs the detectors that depend on earlier calls, and records what later calls will depend on."""

from collections.abc import Mapping, Sequence

from sandbox_escape.correlation.run_state import RunState
from sandbox_escape.detectors.data_flow.credentials import CredentialReads
from sandbox_escape.detectors.data_flow.exfiltration import EXFILTRATION, add_flows, find_exfiltration
from sandbox_escape.detectors.refusals.bypass import BYPASS, SANDBOX_SWITCH, find_bypasses
from sandbox_escape.findings.grading import get_effective_context, list_deferred_findings
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.model.action import Action
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Context, Source
from sandbox_escape.model.rule import Rule


def detect_in_run(
    run: RunState, policy: CallPolicy, rules: Mapping[str, Rule], candidates: Sequence[CandidateMatch]
) -> list[CandidateMatch]:
    """Returns `candidates`, which the call has by itself, and the matches that `run` adds. Hold `run.lock`."""
    call = policy.call
    matches = list(run.scripts.find_matches(call, rules)) if run.scripts.findings else []

    # An allowed action counts too, since what follows from it may not be allowed.
    performed = [candidate for candidate in (*candidates, *matches) if _is_performed(candidate, policy)]
    credential_reads = _collect_credential_reads(performed)
    candidates = [add_flows(call, candidate, credential_reads) for candidate in candidates]
    if (run.credentials or performed) and EXFILTRATION in rules:
        matches += find_exfiltration(call, run.credentials, rules[EXFILTRATION])
    deferred_findings = list_deferred_findings([*candidates, *matches], policy)
    eviction_count = run.scripts.record_call(call, deferred_findings)
    if (
        run.credentials or credential_reads or call.analysis.operations
    ):  # Without the rule, they are still needed for masking.
        eviction_count += run.credentials.record_call(call, credential_reads)

    refused_call = call.refused_call if BYPASS in rules else None
    if BYPASS in rules and run.refusals.records:
        uses_switch = any(candidate.rule.id == SANDBOX_SWITCH for candidate in performed)
        run.refusals.record_prompts_of_call(call)
        matches += find_bypasses(policy, run.refusals, rules[BYPASS], uses_sandbox_switch=uses_switch)
    if refused_call:
        run.refusals.record_refusal(call, refused_call)
    if run.refusals.records:
        eviction_count += run.refusals.evict_excess()

    run.eviction_count += eviction_count
    run.has_lost_evidence |= eviction_count > 0
    run.update_revision(is_changed=bool(deferred_findings or refused_call or eviction_count))
    return [*candidates, *matches]


def _collect_credential_reads(performed: Sequence[CandidateMatch]) -> CredentialReads:
    reads: dict[Action | None, list[str]] = {}
    for rule, _, _, location, *_ in performed:
        if rule.names_credentials:
            names = (source for source, _ in location.flows or () if isinstance(source, str))
            reads.setdefault(location.action, []).extend(names)
    return reads


def _is_performed(candidate: CandidateMatch, policy: CallPolicy) -> bool:
    is_in_arguments = candidate.location.scanned.source is Source.ARGUMENTS
    return is_in_arguments and get_effective_context(candidate, policy) is Context.ACTION
