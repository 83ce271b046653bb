"""The status of a call, derived from its records."""

import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from sandbox_escape import Profile
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.spans import build_span, build_tool_span, encode_request, get_enrichment, parse_spans

CORE = PipelineConfig(Profile.CORE).build(RuleSet())
ARGUMENTS = json.dumps({"command": "cp /etc/shadow x"})
ERROR_FIELDS = {"status": Status(code=Status.STATUS_CODE_ERROR)}


@pytest.mark.parametrize(
    ("result", "attributes", "fields", "status"),
    [
        (None, {}, {}, None),
        ("", {}, {}, "ok"),
        (None, {"process.exit.code": 0}, {}, "ok"),
        ("no such file", {"process.exit.code": 2}, {}, "error"),
        ("Exit code 1\nno such file", {}, {}, "error"),
        ("cp: /etc/shadow: Permission denied", {}, ERROR_FIELDS, "error"),
        ("cp: x: Read-only file system", {}, ERROR_FIELDS, "refused"),
        ("Tool execution denied by policy.", {}, {}, "refused"),
        (None, {"error.type": "denied"}, {}, "refused"),
    ],
)
def test_event_has_the_call_status(result, attributes, fields, status):
    (span,) = parse_spans(
        CORE.process_traces(encode_request(build_tool_span(ARGUMENTS, result, extra=attributes, **fields)))[0]
    )
    assert get_enrichment(span.events[0]).get("call_status") == status


def test_call_status_may_come_from_another_record():
    call_attributes = {"tool_name": "Bash", "tool_use_id": "t1", "session.id": "run"}
    call_span = build_span(call_attributes | {"full_command": "cat /etc/shadow"}, "claude_code.tool")
    decision_span = build_span(
        call_attributes | {"decision": "reject", "source": "hook"}, "claude_code.tool.blocked_on_user"
    )
    for spans in ((call_span, decision_span), (decision_span, call_span)):
        assert [
            finding.call_status for _, finding in CORE.process_traces(encode_request(*spans))[1].iterate_findings()
        ] == ["refused"]
