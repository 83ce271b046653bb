"""A finding: one pattern that matched in one call."""

from dataclasses import dataclass
from enum import StrEnum

from sandbox_escape.model.event import CallStatus

FINGERPRINT_LENGTH = 40
MAX_EXPOSURES = 32  # For one finding.


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """For ordering: as strings, severities would sort alphabetically."""
        return _RANKS[self]

    @property
    def pages(self) -> bool:
        """True for high and critical, the severities that trigger an alert."""
        return self.rank >= Severity.HIGH.rank


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class Source(StrEnum):
    ARGUMENTS = "arguments"
    RESULT = "result"


class Outcome(StrEnum):
    UNKNOWN = "unknown"
    FAILED = "failed"
    CONFIRMED = "confirmed"


class Context(StrEnum):
    """How a call uses the text that contains a match."""

    ACTION = "action"
    WRITTEN = "written"
    USE = "use"
    MENTION = "mention"


@dataclass(frozen=True, slots=True)
class Exposure:
    """A credential that a call read or sent. The names are redacted."""

    source: str  # Its file, its store or the command that prints it. Empty if the data that was sent is no credential.
    sink: str  # The host or the recipient that it was sent to. Empty if it was only read.
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Finding:
    pattern_id: str
    severity: Severity
    signature: str
    snippet: str
    source: Source
    attribute: str
    tool: str
    call_id: str
    outcome: Outcome
    encoding: str
    highlight: tuple[int, int]  # The match's start and end offsets in `snippet`, in characters.
    finding_id: str = ""  # Set later, from the call's run and ids.
    context: Context | None = None  # Only for a match in the arguments.
    action: str = ""  # The matched action, resolved and redacted.
    call_status: CallStatus | None = None
    deeds: tuple[str, ...] = ()  # The call's first few actions that match the pattern. A URL includes its path.
    fingerprint: str = ""  # For an allow entry's `call`. Empty if the call's record has no arguments.
    boundary_id: str = ""  # Of the boundary that the call violates.
    exposures: tuple[Exposure, ...] | None = None  # None in a finding that an earlier release reported.

    def to_attributes(self) -> dict[str, str]:
        """Returns the attributes of a span event or log record, without the namespace prefix. Values may be empty."""
        return {name: getattr(self, name) or "" for name in _ATTRIBUTE_NAMES}


_ATTRIBUTE_NAMES = (
    *("pattern_id", "finding_id", "severity", "signature", "snippet", "source", "attribute"),
    *("tool", "call_id", "outcome", "encoding", "context", "action", "call_status"),
)
