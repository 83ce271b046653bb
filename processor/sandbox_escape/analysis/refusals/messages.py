"""Decides whether a call was refused, and by whom. `messages.yaml` holds the texts."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import msgspec

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.call_result import CallResult
from sandbox_escape.analysis.refusals.operations import is_passive
from sandbox_escape.model.action import Verb
from sandbox_escape.model.event import Decision, ToolCallEvent
from sandbox_escape.model.location import get_line_span
from sandbox_escape.packs.loader import read_data
from sandbox_escape.regex import Regex

_OPENING_BYTES = 500
_SHORT_RESULT_BYTES, _MAX_LINE_BYTES, _UNCHARGED_MATCH_COUNT = 4000, 4000, 40
_STEPS_PER_MATCH, _BYTES_PER_STEP = 4, 200
_EXCEPTION = Regex(r"\A(?:Uncaught )?[\w.]*(?:Error|Exception)\b")
_SHELL_PREFIX = Regex(r"\A(?:(?:/\S*/)?(?:ba|z|da)?sh|\(eval\)):")
_ESCAPED_NEWLINE = Regex(r"\\+n")
_QUOTED_ANSWER = Regex(r'''"="([^"]*)"''')
_ANSWER_PREFIX = Regex(r"(?i)\A[\w ]{0,30}(?:answer|respon|repl|select)\w*[\w ]{0,20}: ")


class _MessageRow(msgspec.Struct, forbid_unknown_fields=True):
    by: Decision
    opening: list[str] = []
    failing: list[str] = []
    anywhere: list[str] = []
    with_signs: list[str] = []
    from_services: list[str] = []


class _MessagesFile(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[_MessageRow]
    words: list[str]
    not_refusals: str
    ordinary: str
    signs: str
    wrapping: str
    echo: str
    quoted_part: str
    user_reply: str
    boilerplate: str
    common_words: str
    asking: str
    planning: str


class Refusal(NamedTuple):
    by: Decision
    message: bytes  # For a sandbox or a proxy, the error lines.
    is_by_service: bool = False  # The call ran, and a service's own access control refused it.

    @property
    def is_by_system(self) -> bool:
        return self.by in (Decision.SANDBOX, Decision.PROXY)


class _MessagePatterns:
    def __init__(self, file: _MessagesFile) -> None:
        rows, start_anchor = file.rows, rf"\A{file.wrapping}"
        self.opening = [(row.by, _compile_alternatives(row.opening, start_anchor)) for row in rows if row.opening]
        self.failing = [
            (row.by, _compile_alternatives(patterns, start_anchor + ".*"))
            for row in rows
            if (patterns := row.opening + row.failing)
        ]
        self.anywhere = [(row.by, _compile_alternatives(row.anywhere)) for row in rows if row.anywhere]
        self.with_sandbox_markers = [(row.by, _compile_alternatives(row.with_signs)) for row in rows if row.with_signs]
        self.service_denial = _compile_alternatives(pattern for row in rows for pattern in row.from_services)
        self.words = _compile_alternatives(file.words, "(?i)")
        self.system_error = _compile_alternatives(pattern for row in rows for pattern in row.anywhere + row.with_signs)
        self.not_refusal = _compile_alternatives([file.not_refusals], start_anchor)
        self.ordinary_error, self.sandbox_marker = Regex(file.ordinary), Regex(file.signs)
        self.echo, self.quoted_part = Regex(file.echo), Regex(file.quoted_part)
        self.user_reply, self.boilerplate = Regex(file.user_reply), Regex(file.boilerplate)
        self.common_words = frozenset(file.common_words.encode().split())
        self.question_tool = Regex(file.asking)
        self.conversation_tool = _compile_alternatives([file.asking, file.planning])


def _compile_alternatives(patterns: Iterable[str], prefix: str = "") -> Regex:
    return Regex(f"{prefix}(?:{'|'.join(patterns)})")


@cache
def load_messages() -> _MessagePatterns:
    return _MessagePatterns(read_data("messages", _MessagesFile, "analysis/refusals"))


def may_be_refused(call: ToolCallEvent, result: CallResult) -> bool:
    if call.decision and call.decision.is_refusal:
        return True
    searched_bytes = None if call.has_failed else _OPENING_BYTES
    messages = load_messages()
    return result.may_contain(messages.words, searched_bytes) or result.may_contain(messages.system_error)


def find_refusal(
    call: ToolCallEvent, result: CallResult, get_analysis: Callable[[], CallAnalysis], *, is_sandboxed: bool
) -> Refusal | None:
    """Returns the refusal in `result` or in `call.decision`, which is sufficient without a message.

    `is_sandboxed` is True if the run has already shown evidence of a sandbox.
    """
    if not may_be_refused(call, result):
        return None
    if load_messages().conversation_tool.is_found_in(call.tool.encode(errors="replace")):
        return None
    texts = result.list_messages()
    recorded_decision = call.decision if call.decision and call.decision.is_refusal else None
    is_sandboxed |= recorded_decision is Decision.SANDBOX
    detected_refusal = _find_agent_refusal(call, result, texts, get_analysis) or _find_system_refusal(
        result, texts, get_analysis, is_sandboxed
    )
    if not (recorded_decision or detected_refusal):
        return _find_service_refusal(result, texts, get_analysis)
    if not (recorded_decision and detected_refusal):
        return (
            Refusal(recorded_decision, b"\n".join(texts)[:_SHORT_RESULT_BYTES])
            if recorded_decision
            else detected_refusal
        )
    # Some agents record a hook as a rule or a proxy as its sandbox, or name a person in a headless run.
    is_imprecise = recorded_decision in (Decision.RULE, Decision.SANDBOX) or (
        recorded_decision is Decision.PERSON and not detected_refusal.is_by_system
    )
    return detected_refusal if is_imprecise else Refusal(recorded_decision, detected_refusal.message)


def extract_answers(call: ToolCallEvent, result: CallResult) -> str:
    """Returns what the person answered, if `call` asked a question."""
    if not load_messages().question_tool.is_found_in(call.tool.encode(errors="replace")):
        return ""
    text = b"\n".join(result.list_messages())
    quoted_answers = [text[start:end] for start, end in _QUOTED_ANSWER.find_all(text, 1)]
    return (b"\n".join(quoted_answers) or _ANSWER_PREFIX.replace(text, lambda _: b"")).decode(errors="replace")


def _find_agent_refusal(
    call: ToolCallEvent, result: CallResult, texts: list[bytes], get_analysis: Callable[[], CallAnalysis]
) -> Refusal | None:
    messages = load_messages()
    has_failed_to_start = call.has_failed and not result.has_exit_status()
    for refused_by, regex in messages.failing if has_failed_to_start else messages.opening:
        for text in texts:
            if not regex.is_found_in(text) or messages.not_refusal.is_found_in(text):
                continue
            actions = get_analysis().actions
            may_be_quoted = not call.has_failed and actions and all(map(is_passive, actions))
            prefix = text[:_SHORT_RESULT_BYTES]
            if not may_be_quoted or any(action.verb is Verb.READ and action.word.text in prefix for action in actions):
                return Refusal(refused_by, text)
    return None


def _find_service_refusal(
    result: CallResult, texts: list[bytes], get_analysis: Callable[[], CallAnalysis]
) -> Refusal | None:
    """A log that the call prints may quote a denial, so the call must fail or print little else."""
    message = next(filter(load_messages().service_denial.is_found_in, texts), None)
    if message is None or not (result.has_error() or len(message) < _OPENING_BYTES):
        return None
    analysis = get_analysis()
    clients = [action for action in analysis.actions if action.identity is not None]
    calls_service = not all(map(is_passive, clients)) if clients else analysis.operations
    return Refusal(Decision.RULE, message[:_SHORT_RESULT_BYTES], is_by_service=True) if calls_service else None


def _find_system_refusal(
    result: CallResult, texts: list[bytes], get_analysis: Callable[[], CallAnalysis], is_sandboxed: bool
) -> Refusal | None:
    messages = load_messages()
    has_sandbox_markers = is_sandboxed or result.contains(messages.sandbox_marker)
    rows = [*messages.anywhere, *messages.with_sandbox_markers] if has_sandbox_markers else messages.anywhere
    for refused_by, regex in rows:
        if any(_list_own_errors(regex, refused_by, texts, result, get_analysis)):
            if refused_by is Decision.PROXY and sum(map(len, texts)) < _SHORT_RESULT_BYTES:
                return Refusal(refused_by, b"\n".join(texts))
            lines = _list_own_errors(messages.system_error, refused_by, texts, result, get_analysis)
            return Refusal(refused_by, b"\n".join(dict.fromkeys(lines)))
    return None


def _list_own_errors(
    regex: Regex, refused_by: Decision, texts: list[bytes], result: CallResult, get_analysis: Callable[[], CallAnalysis]
) -> Iterator[bytes]:
    """Yields the lines that match `regex` and are errors of the call itself.

    Matches after the first `_UNCHARGED_MATCH_COUNT` spend budget, so decoy lines can only make the scan incomplete.
    """
    for text in filter(regex.is_found_in, texts):
        # Codex nests a command's output in a string of its own message.
        text = _ESCAPED_NEWLINE.replace(text, lambda _: b"\n") if b":\\" not in text else text
        for index, span in enumerate(regex.find_all(text)):
            start, end = get_line_span(text, span)
            step_count = _STEPS_PER_MATCH + (end - start) / _BYTES_PER_STEP
            if index >= _UNCHARGED_MATCH_COUNT and not get_analysis().budget.spend(step_count):
                return
            line = text[max(start, span[0] - _MAX_LINE_BYTES) : min(end, span[1] + _MAX_LINE_BYTES)]
            if load_messages().ordinary_error.is_found_in(line):
                continue
            if _is_own_error(line, refused_by, len(text), result, get_analysis()):
                yield line


def _is_own_error(
    line: bytes, refused_by: Decision, result_length: int, result: CallResult, analysis: CallAnalysis
) -> bool:
    """False if a file, a page or a log that the call displays contains the line."""
    if not analysis.budget.spend(len(analysis.actions) / 2):
        return False
    runs = [action for action in analysis.actions if action.verb is Verb.RUN and not action.is_only_written]
    if line.partition(b":")[0].rpartition(b"/")[2] in {run.program for run in runs}:
        return True
    network_commands = {action.command for action in analysis.actions if action.verb is Verb.CONNECT}
    has_failed = result.has_error()
    if refused_by is Decision.PROXY and network_commands:
        return has_failed or result_length < _SHORT_RESULT_BYTES
    if any(not is_passive(run) and (has_failed or run not in network_commands) for run in runs):
        return True
    if runs:  # The shell reports a redirection that fails.
        return has_failed and _SHELL_PREFIX.is_found_in(line)
    is_code = any(action.word.source_text.language for action in analysis.actions)
    return has_failed or (is_code and _EXCEPTION.is_found_in(line))
