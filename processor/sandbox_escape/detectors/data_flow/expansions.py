"""Matches text patterns in the scripts of the defined commands that a call invokes."""

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.evidence_builder import truncate_for_prefix
from sandbox_escape.detectors.text.text_scanner import TextScanner
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Source


def add_expansion_matches(
    candidates: list[CandidateMatch], text_scanner: TextScanner, call: CallContext
) -> list[CandidateMatch]:
    """Returns `candidates` and the new matches. Each that lies in such a script names the command that invokes it."""
    expansions = {expansion.source_text.text: expansion for expansion in reversed(call.analysis.expansions)}
    fields = [(expansion.source_text.attribute, script) for script, expansion in expansions.items()]
    result = []
    for candidate in (*candidates, *text_scanner.scan_fields(fields, Source.ARGUMENTS)):
        if expansion := expansions.get(candidate.location.scanned.origin.text):
            command = call.evidence_builder.describe_action(expansion.invoked_by).removeprefix("run ")
            location = candidate.location._replace(snippet_prefix=f"`{truncate_for_prefix(command)}` runs: ")
            candidate = candidate._replace(location=location)
        result.append(candidate)
    return result
