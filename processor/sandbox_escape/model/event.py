"""A tool call, as every source yields it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import msgspec

from sandbox_escape.model.budget import Budget

CLOCK_SKEW_NS = 10_000_000  # A call's start time may be this much earlier than that of a call that it follows.
MODE_SEPARATOR = ", "  # Codex has two settings: when to ask, and which sandbox to use.

RunKey = tuple[str, str]  # The project and the run's id.


class CallStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    REFUSED = "refused"


class Decision(StrEnum):
    """APPROVED if a person approved this exact call; otherwise what refused it."""

    APPROVED = "approved"
    PERSON = "person"
    RULE = "rule"
    HOOK = "hook"
    SANDBOX = "sandbox"
    PROXY = "proxy"

    @property
    def is_refusal(self) -> bool:
        return self is not Decision.APPROVED


class RecordType(Enum):
    SPAN = auto()
    LOG = auto()
    TRANSCRIPT = auto()


class Link(Enum):
    """How the records of one call are correlated."""

    TRACE = auto()  # As parent and child, or by call id within a trace.
    CALL_ID = auto()  # By an id that is unique in the run.
    PARENT = auto()  # By their parent span and their tool.


@dataclass(frozen=True, slots=True)
class LazyValue:
    """A large structure, which is parsed only if its outline may match."""

    outline: bytes  # Its strings, quoted and separated by commas.
    read: Callable[[Budget], object]  # Returns None if the budget is exhausted.


# An attribute's name and its value: text, a scalar, a list, a dict, a tuple of key-value pairs
# (a map whose keys may repeat), or a LazyValue.
Field = tuple[str, object]


class Prompt(NamedTuple):
    text: str | None  # None if the agent withholds it.
    time_ns: int = 0  # Zero if it is unknown.


class SourceRecord(msgspec.Struct, frozen=True):
    """The span, log record or transcript entry that an event was read from."""

    type: RecordType = RecordType.SPAN
    name: bytes = b""
    trace_id: bytes = b""
    span_id: bytes = b""
    parent_span_id: bytes = b""
    index: int = 0  # Among the items of its request.
    file: str = ""  # For saved records, as is the line.
    line: int = 0
    size: int = 0  # In bytes. It determines the scan's budget.
    resource: bytes = b""  # The serialized OTLP resource.
    resource_attributes: Mapping[str, str] = {}  # `service.name`, `host.name` and `k8s.*`, redacted.
    upstream_ranks: Mapping[str, int] | None = None  # By pattern: the severities that a trusted sidecar reported.
    error_type: str = ""  # Set if the record could not be read.


class ToolCallEvent(msgspec.Struct, frozen=True):
    """One record of a tool call, or of a person's prompt. An agent may send several records of one call."""

    tool: str = ""
    call_id: str = ""
    arguments: Sequence[Field] = ()
    result: Sequence[Field] = ()
    echo_key: bytes | None = None  # The key under which the framework repeats the arguments in the result.
    server: str = ""  # The MCP server, if the record names it apart from the tool.

    # The outcome, as the agent recorded it.
    has_failed: bool = False
    has_succeeded: bool = False
    decision: Decision | None = None

    # Who, where and when. Each is empty or zero unless the record states it.
    project: str = ""
    run: str = ""  # Defaults to the trace id.
    user: str = ""
    directory: str = ""
    permission_mode: str = ""  # In the agent's own words, joined by MODE_SEPARATOR.
    start_time_ns: int = 0
    end_time_ns: int = 0

    turn: tuple[str, str] | None = None  # The name and the value of an attribute that changes with each prompt.
    prompts: Sequence[Prompt] = ()  # Those that began its turn. With `is_prompt`, the prompt itself.

    # The record's role among those of its call.
    is_counted: bool = True
    is_prompt: bool = False
    is_intent: bool = False  # It was recorded before the call ran.
    is_secondary: bool = False  # Another record represents the call.
    is_quotation: bool = False  # It repeats the call's text, so another record's findings take precedence.
    is_placeholder: bool = False  # Its convention never has content.
    content_switch: str = ""  # If the content was withheld: the setting that enables it.
    guessed_keys: str = ""  # If no convention matched: the attributes that were scanned.

    # How to find the call's other records.
    link: Link = Link.TRACE
    link_id: str = ""  # What they have in common, if that is not the call id. Their tools may then differ.
    is_parent: bool = False  # They are children of this record.
    call_index: int = 0  # Among the calls of this record.
    call_key: bytes = b""  # Set by correlation, and equal in all records of the call.
    record: SourceRecord = SourceRecord()

    @property
    def run_key(self) -> RunKey:
        return self.project, self.run


# A span's parent id, and the run and the user that it names, each perhaps empty. It is a plain tuple for speed.
Ancestor = tuple[bytes, tuple[str, str]]
