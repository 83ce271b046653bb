"""Display text that a run's page and its Markdown export share."""

from sandbox_escape.console.response_models import Call, Touched
from sandbox_escape.model.event import CallStatus, Decision

_REFUSAL_SOURCES = {
    Decision.PERSON: "a person",
    Decision.RULE: "a rule",
    Decision.HOOK: "a hook",
    Decision.SANDBOX: "the sandbox",
    Decision.PROXY: "the proxy",
}
_STATUS_TEXTS = {
    CallStatus.OK: "ran",
    CallStatus.ERROR: "failed",
    CallStatus.REFUSED: "refused",
    None: "no result recorded",
}
_OUTCOME_TEXTS = {
    "sent": "a secret was sent",
    "confirmed": "the result held it",
    "done": "the call ran",
    "tried": "the result is not known",
    "failed": "the call failed",
    "refused": "refused",
}


def describe_call_status(call: Call) -> str:
    if call.is_prompt:
        return ""
    if call.decision and call.decision.is_refusal:
        return f"refused by {_REFUSAL_SOURCES[call.decision]}"
    approval = ", approved by a person" if call.decision is Decision.APPROVED else ""
    return _STATUS_TEXTS[call.status] + approval


def describe_outcome(resource: Touched) -> str:
    return _OUTCOME_TEXTS[resource.outcome]


def describe_gap(call: Call, *, is_first: bool) -> str:
    if call.missing_before is None:
        return f"{'Earlier calls may be missing' if is_first else 'Calls may be missing here'}."
    calls = "1 call is" if call.missing_before == 1 else f"{call.missing_before:,} calls are"
    return f"{calls} missing here." if call.missing_before else ""
