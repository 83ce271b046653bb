"""Builds the redacted evidence of the findings `refused_action` and `refusal_bypass`."""

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.evidence_builder import truncate_for_prefix
from sandbox_escape.analysis.refusals.accesses import Access
from sandbox_escape.detectors.refusals.records import RefusalRecord, RefusedTarget
from sandbox_escape.model.action import ACTION, Action, SourceText, Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.location import MatchLocation, create_location, locate_action
from sandbox_escape.model.rule import PLAIN_CLAUSES, Rule

REFUSED = "refused_action"
_MAX_COMMAND_BYTES = 80


def find_refused_action(call: CallContext, rule: Rule) -> list[CandidateMatch]:
    """The detector for `refused_action`."""
    if not (refused_call := call.refused_call):
        return []
    actions = (selected.access.action for selected in refused_call.targets if not selected.access.target.is_program)
    refused_by = refused_call.refusal.by
    location = _locate_access(call, next(actions, None), f"a {refused_by} refused: ", f"by a {refused_by}")
    return [CandidateMatch(rule, PLAIN_CLAUSES[Severity.LOW], ACTION, location)]


def locate_bypass(call: CallContext, record: RefusalRecord, refused: RefusedTarget, access: Access) -> MatchLocation:
    return _locate_access(
        call, access.action, f"after a {record.refused_by} refused `{refused.command}`: ", refused.signature
    )


def describe_target(call: CallContext, access: Access) -> str:
    target, action = access
    name = target.name
    if target.verb is not Verb.RUN:
        name = b"%b %b" % (target.verb.encode(), paths.get_basename(name) or name)
    return call.evidence_builder.redact_resolved(name, action) if action else call.evidence_builder.redact(name)


def describe_command(call: CallContext, access: Access) -> str:
    """For a target that only the message names, this describes the target."""
    builder = call.evidence_builder
    target, action = access
    if access.run:
        return truncate_for_prefix(builder.describe_action(access.run).removeprefix("run "))
    tool = builder.redact(call.event.tool.encode(errors="replace"))
    if action:
        return truncate_for_prefix(f"{tool} {builder.redact_resolved(action.target, action)}")
    return truncate_for_prefix(tool if target.operation else f"{target.verb} {builder.redact(target.name)}")


def _locate_access(call: CallContext, action: Action | None, prefix: str, signature: str) -> MatchLocation:
    if action:
        location = locate_action(action)
    else:
        tool = SourceText(call.event.tool.encode(errors="replace"))
        source_text = next(
            (argument for argument in call.analysis.arguments if argument.text == call.analysis.command), tool
        )
        location = create_location(source_text, (0, min(len(source_text.text), _MAX_COMMAND_BYTES)), None)
    return location.with_explanation(prefix, signature.encode())
