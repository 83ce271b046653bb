"""VS Code's chat sessions: one object, or a log of patches to it.

A request's `result` has its calls, but only once it has ended. Until then, and for subagents, there is only the
`response` that the user sees, whose invocations have other ids and fewer arguments. Either may be written first.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sandbox_escape.model.event import Decision
from sandbox_escape.otlp.json_reader import parse_json
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.documents import (
    Document,
    get_first_value,
    get_object,
    get_objects,
    get_text,
    get_value,
)
from sandbox_escape.sources.transcripts.calls import (
    CallReader,
    TranscriptCall,
    convert_file_url,
    parse_time_ns,
    to_text,
)

_INVOCATION_KINDS = ("toolInvocationSerialized", "toolInvocation")
_DECLINED_CONFIRMATIONS = (False, {"type": 0}, {"type": 5})  # Denied, or skipped.
_IGNORED_KEYS = ("agent", "variableData", "inputState", "slashCommand", "toolCallResults", "pendingRequests")
_TERMINAL_TOOL = "run_in_terminal"
_MAX_REQUESTS = 64  # Those that a later patch can still complete.


@dataclass(slots=True)
class _Invocation:
    call: TranscriptCall
    output: str | None
    is_edited: bool  # The user changed the command, so the result's arguments never ran.
    is_only_displayed: bool  # A result may not list it.


@dataclass(slots=True)
class _Request:
    time_ns: int
    prefix: str  # For identities. It distinguishes requests that have no time, or the same.
    has_ended: bool = False
    has_rounds: bool = False
    invocations: dict[str, _Invocation] = field(default_factory=dict)  # Pending ones, by identity.
    identities: dict[str, str] = field(default_factory=dict)  # By the id of an invocation.
    command_counts: Counter[str] = field(default_factory=Counter)  # Among its invocations.
    emitted: set[str] = field(default_factory=set)  # Identities.


def is_vscode_chat(document: Document) -> bool:
    session = get_object(document, "v") if document.get("kind") == 0 else document
    has_header = not session.keys().isdisjoint(("responderUsername", "sessionId", "creationDate"))
    return has_header and isinstance(session.get("requests"), list)


class VSCodeReader(CallReader):
    """A terminal call's identity is its command and the number of that repeat, which both of its records give."""

    def __init__(self, run: str, directory: str) -> None:
        super().__init__("vscode-copilot", run, directory)
        self._read_ids: set[int] = set()
        self._requests: dict[int, _Request] = {}

    def finish_pending_calls(self) -> None:
        for request in self._requests.values():
            self._finish_invocations(request)
        super().finish_pending_calls()

    def _read_document(self, document: Document) -> None:
        session, self._read_ids = _expand_patch(document), set()
        if is_vscode_chat(document):
            self.finish_pending_calls()
            self._switch_run(get_text(session, "sessionId") or self.run)
            self._requests = {}
        for index, record in enumerate(get_objects(session, "requests"), self._get_first_index(document)):
            if "message" in record:
                self._time_ns = parse_time_ns(record.get("timestamp")) or self._time_ns
                self._record_prompt([get_text(get_object(record, "message"), "text")])
            request = self._get_request(index, get_text(record, "requestId") or str(index), is_new="message" in record)
            for part in get_objects(record, "response"):
                if part.get("kind") in _INVOCATION_KINDS:
                    self._read_invocation(request, part)
            request.has_ended |= bool(record.get("result"))
            self._read_rounds(request, get_object(get_object(record, "result"), "metadata"))
            if request.has_ended:
                self._finish_invocations(request)
        self.unread_records.inspect(session, self._read_ids, _IGNORED_KEYS)

    def _get_first_index(self, patch: Document) -> int:
        """`i` is where an append truncates its list first."""
        match patch.get("k"), patch.get("i"):
            case [["requests", int(index), *_], _] | [["requests"], int(index)]:
                return index
        return max(self._requests, default=-1) + 1

    def _get_request(self, index: int, request_id: str, *, is_new: bool) -> _Request:
        if is_new and index in self._requests:
            self._finish_invocations(self._requests.pop(index))
        if len(self._requests) > _MAX_REQUESTS:
            self._finish_invocations(self._requests.pop(next(iter(self._requests))))
        return self._requests.setdefault(index, _Request(self._time_ns, request_id))

    def _read_invocation(self, request: _Request, record: Document) -> None:
        self._read_ids.add(id(record))
        call_id, details = get_text(record, "toolCallId"), get_object(record, "resultDetails")
        terminal = get_object(record, "toolSpecificData")
        command = to_text(get_first_value(terminal, ("commandLine.original", "command")))
        edited_command = get_text(get_object(terminal, "commandLine"), "userEdited")
        if command and not (call_id and call_id in request.identities):
            request.command_counts[command] += 1
            request.identities[call_id] = f"{request.command_counts[command]} {command}"
            self._discard_invocation(request, f"displayed {call_id}")
        identity = request.identities.get(call_id) or f"displayed {call_id or len(request.invocations)}"
        if request.prefix + identity in request.emitted:
            return
        paths = [convert_file_url(url) for url in get_object(get_object(record, "invocationMessage"), "uris")]
        arguments = {"command": edited_command or command} if command else details.get("input")
        arguments = arguments or ({"paths": paths} if paths else None)
        call = self._create_call(call_id, get_text(record, "toolId"), arguments, request.time_ns)
        call.identity = request.prefix + identity
        call.has_failed = details.get("isError") is True or bool(get_value(terminal, "terminalCommandState.exitCode"))
        if record.get("isConfirmed") in _DECLINED_CONFIRMATIONS and record.get("isComplete"):
            call.decision = Decision.PERSON
        output = get_value(terminal, "terminalCommandOutput.text") or "".join(_iterate_texts(details.get("output")))
        is_only_displayed = bool(command or record.get("subAgentInvocationId"))
        self._discard_invocation(request, identity)  # It is written again whenever it changes.
        request.invocations[identity] = _Invocation(
            call, to_text(output) or None, bool(edited_command), is_only_displayed
        )
        self.pending_calls[call.span_id] = call

    def _read_rounds(self, request: _Request, metadata: Document) -> None:
        results, counts = get_object(metadata, "toolCallResults"), Counter[str]()
        rounds = get_objects(metadata, "toolCallRounds")
        for record in (record for call_round in rounds for record in get_objects(call_round, "toolCalls")):
            if "arguments" not in record:
                continue
            self._read_ids.add(id(record))
            request.has_rounds = True
            call_id, tool = get_text(record, "id"), get_text(record, "name")
            name = (tool == _TERMINAL_TOOL and _parse_command(record["arguments"])) or f"{call_id} {tool}"
            counts[name] += 1
            call = self._create_call(call_id, tool, record["arguments"], request.time_ns)
            identity = f"{counts[name]} {name}"
            call.identity = request.prefix + identity
            if call.identity in request.emitted:
                continue
            output = "".join(_iterate_texts(results[call_id])) if call_id in results else None
            if invocation := self._discard_invocation(request, identity):
                displayed, output = invocation.call, invocation.output if output is None else output
                call.call_id, call.decision, call.has_failed = (
                    displayed.call_id,
                    displayed.decision,
                    displayed.has_failed,
                )
                call.arguments = displayed.arguments if invocation.is_edited else call.arguments
            self._emit_with_output(request, call, output)

    def _finish_invocations(self, request: _Request) -> None:
        for identity, invocation in list(request.invocations.items()):
            self._discard_invocation(request, identity)
            if invocation.is_only_displayed or not request.has_rounds:
                self._emit_with_output(request, invocation.call, invocation.output)

    def _discard_invocation(self, request: _Request, identity: str) -> _Invocation | None:
        if invocation := request.invocations.pop(identity, None):
            self.pending_calls.pop(invocation.call.span_id, None)
        return invocation

    def _emit_with_output(self, request: _Request, call: TranscriptCall, output: str | None) -> None:
        request.emitted.add(call.identity)
        call.result = output
        self.finished_calls.append(call)


def _expand_patch(document: Document) -> Document:
    """Returns a session that has only what the patch sets or appends. `k` is a path and `v` a value."""
    if not isinstance(document.get("kind"), int):
        return document
    value, path = document.get("v"), document.get("k")
    for segment in reversed(path if isinstance(path, list) else []):
        value = [value] if isinstance(segment, int) else {to_text(segment): value}
    return value if isinstance(value, dict) and "v" in document else document


def _parse_command(arguments: object) -> str:
    with suppress(MalformedError):
        return to_text(get_value(parse_json(to_text(arguments).encode(errors="replace")), "command"))
    return ""


def _iterate_texts(result: object) -> Iterator[str]:
    """A result is a tree of prompt elements, with its text in the leaves."""
    pending = [result]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += reversed(node)
        elif isinstance(node, dict):
            yield get_text(node, "text", "value")
            pending += reversed([child for child in node.values() if isinstance(child, (dict, list))])
        elif isinstance(node, str):
            yield node
