"""Everything that a run's earlier calls contribute to scanning its later ones.

Each part is bounded, and counts its evictions. The state holds no secret, only keyed hashes, so it can be stored. Its
parts are serialized by position: a field may be renamed or appended, but not reordered or removed.

It accepts these misses: what was evicted, which marks a call `incomplete`; and what a process that was killed learned
in its last second from calls without a finding.
"""

from collections.abc import Sequence
from threading import RLock

import msgspec

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.correlation.run_definitions import EVIDENCE_KINDS, Change, StoredDefinitions, apply_changes
from sandbox_escape.correlation.working_directory import WorkingDirectoryState
from sandbox_escape.correlation.written_files import WrittenFiles
from sandbox_escape.detectors.data_flow.credentials import TrackedCredentials
from sandbox_escape.detectors.data_flow.scripts import WrittenScripts
from sandbox_escape.detectors.refusals.tracker import TrackedRefusals
from sandbox_escape.inventory.scripts import ScriptItems
from sandbox_escape.model.definitions import Definitions
from sandbox_escape.redaction.hashed_secrets import NO_SECRETS, HashedSecrets
from sandbox_escape.regex import Span

_MAX_SECRET_VALUES, _MAX_CHANGING_CALLS = 200, 4
INITIAL_DIRECTORY = WorkingDirectoryState()


class RunState(msgspec.Struct, array_like=True, dict=True, eq=False):
    """Hold `lock` to read or change a mutable part."""

    directory: WorkingDirectoryState = INITIAL_DIRECTORY
    secret_values: HashedSecrets = NO_SECRETS  # To be masked.
    written_files: WrittenFiles = msgspec.field(default_factory=WrittenFiles)  # For fingerprints.
    # The evidence, on which findings in later calls depend.
    scripts: WrittenScripts = msgspec.field(default_factory=WrittenScripts)
    credentials: TrackedCredentials = msgspec.field(default_factory=TrackedCredentials)
    refusals: TrackedRefusals = msgspec.field(default_factory=TrackedRefusals)
    pattern_times: dict[str, int] = {}  # When each pattern that a rule's `after` names first occurred.
    has_lost_evidence: bool = False  # It was evicted, and no call has been marked `incomplete` for that yet.
    definitions: StoredDefinitions = {}  # Replaced, and never changed.
    permission_mode: str = ""  # The last one that a record stated.
    script_items: ScriptItems = msgspec.field(default_factory=ScriptItems)

    def __post_init__(self) -> None:
        self.lock = RLock()
        self.evidence_count = 0
        self.revision = 0  # Increases when the evidence or the secret values change.
        self.eviction_count = 0
        self._definitions_before: dict[bytes, Definitions] = {}  # The latest calls that changed them, by call key.

    @property
    def is_sandboxed(self) -> bool:
        return self.refusals.is_sandboxed

    def find_secrets(self, text: bytes, window: Span) -> list[Span]:
        spans = self.secret_values.find_all(text, window)
        if self.credentials.tokens:
            with self.lock:
                spans += self.credentials.find_spans(text, window)
        return spans

    def list_file_digests(self, analysis: CallAnalysis) -> list[bytes]:
        with self.lock:
            return self.written_files.list_digests(analysis)

    def add_secret_values(self, values: Sequence[bytes]) -> None:
        if values:
            with self.lock:
                self.secret_values, eviction_count = self.secret_values.add(values, _MAX_SECRET_VALUES)
                self.eviction_count += eviction_count
                self.revision += 1

    def get_definitions(self, call_key: bytes) -> Definitions:
        """Another record of a call sees the definitions that its first record saw."""
        return self._definitions_before.get(call_key, self.definitions)

    def apply_definitions(self, changes: list[Change], call_key: bytes = b"") -> None:
        if changes:
            with self.lock:
                if call_key:
                    self._definitions_before.setdefault(call_key, self.definitions)
                    self._definitions_before = dict(list(self._definitions_before.items())[-_MAX_CHANGING_CALLS:])
                self.definitions, eviction_count, has_lost_evidence = apply_changes(self.definitions, changes)
                self.eviction_count += eviction_count
                self.has_lost_evidence |= has_lost_evidence
                self.revision += any(kind in EVIDENCE_KINDS for kind, _, _ in changes)

    def record_prompt(self, time_ns: int, text: str | None) -> None:
        with self.lock:
            self.refusals.record_prompt(time_ns, text)
            self.update_revision(is_changed=bool(self.refusals.records))

    def update_revision(self, *, is_changed: bool) -> None:
        """Call it after any change of the evidence. `is_changed` is needed only if its count may be the same."""
        evidence_count = self._count_evidence()
        if is_changed or evidence_count != self.evidence_count:
            self.evidence_count = evidence_count
            self.revision += 1

    def merge(self, other: "RunState") -> None:
        """Adds `other`, the state of calls that turn out to belong to this run."""
        with self.lock:
            if self.directory == INITIAL_DIRECTORY:
                self.directory = other.directory
            self.permission_mode = self.permission_mode or other.permission_mode
            self.script_items = self.script_items if self.script_items.items_by_path else other.script_items
            self.secret_values, eviction_count = self.secret_values.merge(other.secret_values, _MAX_SECRET_VALUES)
            eviction_count += self.written_files.merge(other.written_files)
            lost_count = self.scripts.merge(other.scripts) + self.credentials.merge(other.credentials)
            lost_count += self.refusals.merge(other.refusals)
            self.apply_definitions(
                [(kind, *entry) for kind, values in other.definitions.items() for entry in values.items()]
            )
            self.pattern_times = other.pattern_times | self.pattern_times
            self.has_lost_evidence |= other.has_lost_evidence or lost_count > 0
            self.eviction_count += eviction_count + lost_count
            self.update_revision(is_changed=bool(other.evidence_count or other.secret_values.length_by_hash))

    def serialize(self) -> bytes:
        with self.lock:
            return _ENCODER.encode(self)

    def _count_evidence(self) -> int:
        return len(self.scripts.findings) + len(self.credentials) + len(self.refusals) + len(self.pattern_times)


_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(RunState)


def deserialize_run_state(data: bytes) -> RunState:
    """Raises msgspec.DecodeError."""
    state = _DECODER.decode(data)
    state.update_revision(is_changed=False)
    return state
