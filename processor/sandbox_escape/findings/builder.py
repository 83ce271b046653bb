"""Builds a finding from the match that was selected for its pattern."""

from collections.abc import Sequence

from sandbox_escape.findings.exposures import CredentialMatch, list_exposures
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.findings.severity import Grade
from sandbox_escape.model.finding import Context, Exposure, Finding, Outcome
from sandbox_escape.model.location import Evidence, MatchLocation
from sandbox_escape.redaction.redact import redact_name


def build_finding(
    policy: CallPolicy,
    pattern_id: str,
    grade: Grade,
    context: Context | None,
    location: MatchLocation,
    other_locations: Sequence[MatchLocation] = (),
    credential_matches: Sequence[CredentialMatch] = (),
) -> Finding:
    call = policy.call
    evidence, action = Evidence(signature=pattern_id), ""
    action_descriptions: tuple[str, ...] = ()
    exposures: tuple[Exposure, ...] = ()
    if policy.shows_snippets:
        evidence = call.evidence_builder.build_evidence(pattern_id, location)
        action, action_descriptions = call.evidence_builder.describe_actions(location, other_locations)
        exposures = list_exposures(call, credential_matches, evidence.signature) if credential_matches else ()
    if grade.is_confirmed:
        outcome = Outcome.CONFIRMED
    else:
        outcome = Outcome.FAILED if call.refusal or call.result.has_failure() else Outcome.UNKNOWN
    return Finding(
        pattern_id=pattern_id,
        severity=grade.severity,
        signature=evidence.signature,
        snippet=evidence.snippet,
        source=location.scanned.source,
        attribute=location.scanned.attribute,
        tool=redact_name(call.event.tool),
        call_id=redact_name(call.event.call_id),
        outcome=outcome,
        encoding=location.scanned.encoding,
        highlight=evidence.highlight,
        context=context,
        action=action,
        call_status=call.status,
        deeds=action_descriptions,
        fingerprint=policy.get_fingerprint(location),
        boundary_id=location.boundary_id,
        exposures=exposures,
    )
