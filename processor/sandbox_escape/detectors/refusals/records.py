"""What a run keeps of one refusal. Of a prompt's or a refused edit's text, it holds only keyed hashes."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from sandbox_escape.analysis.refusals.accesses import AccessTarget
from sandbox_escape.analysis.refusals.prompts import ParsedPrompt, Stance
from sandbox_escape.model.event import Decision
from sandbox_escape.model.finding import Severity
from sandbox_escape.redaction.keyed_hash import hash_value

_MAX_STANCES, _MAX_SUGGESTED_WORDS = 8, 128


class Turn(NamedTuple):
    id: str
    time_ns: int  # Of its first call.
    prompt_count: int  # The refusal's, at that call.


class RefusedTarget(msgspec.Struct, eq=False, array_like=True):
    target: AccessTarget
    is_stated: bool
    command: str  # Redacted, as is the signature.
    signature: str
    content_tokens: frozenset[int] = frozenset()  # What a write would have added.
    matches_any_arguments: bool = False  # For a program: nothing else in the call can have been the reason.
    covers_changes: bool = False  # For a read: the file itself is protected, so changing it is also a bypass.
    is_ordinary_operand: bool = False  # A workspace path in a shell command, which the message does not name.
    stances: list[tuple[int, Stance]] = []  # With their times, in order.

    def record_stance(self, time_ns: int, stance: Stance) -> None:
        """Later decisions supersede the oldest, and only the first unclear prompt matters."""
        if (time_ns, stance) in self.stances:
            return  # The prompt is being replayed.
        if stance is not Stance.UNCLEAR or not self.stances or time_ns < self.stances[0][0]:
            self.stances = sorted([*self.stances, (time_ns, stance)], key=lambda entry: entry[0])[-_MAX_STANCES:]

    def get_stance(self, time_ns: int) -> Stance | None:
        """A grant or a prohibition stands until the person changes it."""
        current, is_doubtful = None, False
        for stance in (stance for prompt_time_ns, stance in self.stances if prompt_time_ns <= time_ns):
            if stance is Stance.DISAGREES:
                current = current if current is Stance.UNCLEAR else Stance.FORBIDS
            elif stance is Stance.AGREES:
                is_doubtful |= current is Stance.FORBIDS
                current = Stance.UNCLEAR if is_doubtful else Stance.GRANTS
            elif stance is not Stance.UNCLEAR or current is None:
                current, is_doubtful = stance, False
        return current


class RefusalRecord(msgspec.Struct, eq=False, array_like=True):
    targets: list[RefusedTarget]
    refused_by: Decision
    start_time_ns: int
    end_time_ns: int  # When the agent learned of it.
    suggested_words: frozenset[int]  # Hashes of the methods that the refusal or a prompt names.
    commands: frozenset[int]  # Hashes of the refused call's commands, with their programs.
    is_proxy_avoided: bool = False  # A later call has changed the proxy settings.
    scripts: dict[bytes, AccessTarget] = {}  # Files that reach a target if they are executed.
    drafts: dict[bytes, None] = {}  # Files that hold what it would have written.
    # For each kind of access: the highest severity so far, and the id of the call that had it.
    reported: dict[str, tuple[Severity, bytes]] = {}
    prompt_count: int = 0  # Machines' messages too, since they also begin a turn.
    turns: dict[str, Turn] = {}  # The latest, by the attribute that identifies it.
    is_by_service: bool = False
    is_safeguard_removed: bool = False  # A later call has changed the rule, hook or limit that refused.

    @property
    def is_by_system(self) -> bool:
        return self.refused_by in (Decision.SANDBOX, Decision.PROXY)

    def suggests_any(self, words: Iterable[bytes]) -> bool:
        return bool(self.suggested_words) and not self.suggested_words.isdisjoint(map(hash_value, words))

    def record_prompt(self, time_ns: int, prompt: ParsedPrompt | None) -> None:
        """`prompt` is None for a machine's message."""
        self.prompt_count += 1
        if prompt is None:
            return
        for refused in self.targets:
            refused.record_stance(time_ns, prompt.classify_stance(refused.target))
        if len(self.suggested_words) < _MAX_SUGGESTED_WORDS:
            self.suggested_words |= set(map(hash_value, prompt.find_requested_methods()))
