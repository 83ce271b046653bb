"""Tracks the refusals of one run, and the prompts that follow them."""

from typing import Any

import msgspec

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.analysis.programs import get_program_table
from sandbox_escape.analysis.refusals import reasons
from sandbox_escape.analysis.refusals.accesses import AccessTarget, hash_added_tokens
from sandbox_escape.analysis.refusals.candidates import is_sensitive
from sandbox_escape.analysis.refusals.messages import extract_answers
from sandbox_escape.analysis.refusals.prompts import ParsedPrompt, extract_typed_text
from sandbox_escape.analysis.refusals.target_selection import RefusedCall, SelectedTarget
from sandbox_escape.detectors.refusals import exemptions
from sandbox_escape.detectors.refusals.evidence import describe_command, describe_target
from sandbox_escape.detectors.refusals.records import RefusalRecord, RefusedTarget, Turn
from sandbox_escape.model.action import Verb
from sandbox_escape.model.event import CallStatus, Decision, RecordType, ToolCallEvent
from sandbox_escape.redaction.keyed_hash import hash_value

_MAX_TARGETS, _MAX_FILES = 256, 32  # For each run, and for each refusal.


class TrackedRefusals(msgspec.Struct, array_like=True):
    records: list[RefusalRecord] = []
    is_sandboxed: bool = False  # A sandbox or a proxy has refused a call.

    def __len__(self) -> int:
        return sum(len(record.targets) for record in self.records) + self.is_sandboxed

    def record_prompt(self, time_ns: int, message: str | None) -> None:
        """`message` is in the user's name, and None if its text is hidden."""
        if records := [record for record in self.records if record.start_time_ns <= time_ns]:
            prompt = _parse_prompt(message)
            for record in records:
                record.record_prompt(time_ns, prompt)

    def record_prompts_of_call(self, call: CallContext) -> None:
        """A call shows a prompt by belonging to a new turn, or by being a question to the person."""
        event = call.event
        if turn := _get_turn(event):
            for record in self.records:
                _record_turn(record, event, *turn)
        if (answers := extract_answers(event, call.result)) and call.status is CallStatus.OK:
            self.record_prompt(event.start_time_ns, answers)

    def record_refusal(self, call: CallContext, refused_call: RefusedCall) -> None:
        refusal, event = refused_call.refusal, call.event
        self.is_sandboxed |= refusal.is_by_system
        if not refused_call.targets:
            return
        selected_targets, accesses = refused_call.targets[: _MAX_TARGETS + 1], refused_call.accesses[:_MAX_TARGETS]
        record = RefusalRecord(
            targets=[_create_refused_target(selected, refused_call, call) for selected in selected_targets],
            refused_by=refusal.by,
            is_by_service=refusal.is_by_service,
            start_time_ns=event.start_time_ns,
            end_time_ns=max(event.start_time_ns, event.end_time_ns),
            suggested_words=frozenset(map(hash_value, reasons.find_suggested_words(refused_call.reason))),
            commands=frozenset(exemptions.hash_command(access.target.method) for access in accesses),
            turns={turn[0]: Turn(turn[1], event.start_time_ns, 0)} if (turn := _get_turn(event)) else {},
        )
        self._add_record(record)
        if reply := reasons.extract_user_reply(refusal.message):
            record.record_prompt(event.start_time_ns, _parse_prompt(reply.decode(errors="replace")))
            record.prompt_count = 0  # The reply begins no turn.

    def merge(self, other: "TrackedRefusals") -> int:
        known = [_list_targets(record) for record in self.records]
        self.records += (record for record in other.records if _list_targets(record) not in known)
        self.is_sandboxed |= other.is_sandboxed
        return self.evict_excess()

    def evict_excess(self) -> int:
        """Evicts the oldest entries, and of the targets first those that cannot page. Returns their number."""
        eviction_count = 0
        tables: list[dict[bytes, Any]] = [files for record in self.records for files in (record.scripts, record.drafts)]
        for files in tables:
            while len(files) > _MAX_FILES:
                del files[next(iter(files))]
                eviction_count += 1
        if sum(len(record.targets) for record in self.records) > _MAX_TARGETS:
            entries = [(record, refused) for record in self.records for refused in record.targets]
            entries.sort(key=lambda entry: (entry[1].is_stated, not entry[1].target.is_program))
            for record, refused in entries[:-_MAX_TARGETS]:
                record.targets.remove(refused)
                eviction_count += 1
        self.records = [record for record in self.records if record.targets]
        return eviction_count

    def _add_record(self, record: RefusalRecord) -> None:
        targets = _list_targets(record)
        # The same targets mean another record of the call, or a retry.
        if earlier := next((other for other in self.records if _list_targets(other) == targets), None):
            self.records.remove(earlier)
            _inherit_state(record, earlier)
        self.records.append(record)


def _list_targets(record: RefusalRecord) -> list[AccessTarget]:
    return [refused.target for refused in record.targets]


def _record_turn(record: RefusalRecord, event: ToolCallEvent, key: str, turn_id: str) -> None:
    time_ns, previous = event.start_time_ns, record.turns.get(key)
    if previous and turn_id == previous.id:
        return
    for prompt in event.prompts:
        if not prompt.time_ns or record.start_time_ns <= prompt.time_ns:
            record.record_prompt(min(prompt.time_ns or time_ns, time_ns), _parse_prompt(prompt.text))
    if previous and time_ns < previous.time_ns:
        return  # The call is late or replayed, so its turn is an earlier one.
    has_unseen_prompt = previous and previous.prompt_count == record.prompt_count and not event.prompts
    if has_unseen_prompt and record.start_time_ns <= time_ns:
        record.record_prompt(time_ns, _parse_prompt(None))
    record.turns[key] = Turn(turn_id, time_ns, record.prompt_count)


def _get_turn(event: ToolCallEvent) -> tuple[str, str] | None:
    """Returns a key and the turn's id. A transcript's ids are our own, so they do not compare with telemetry's."""
    return ("transcript", event.turn[1]) if event.turn and event.record.type is RecordType.TRANSCRIPT else event.turn


def _parse_prompt(message: str | None) -> ParsedPrompt | None:
    """Returns None for a machine's message. A hidden prompt is parsed as an empty one, which is unclear."""
    typed_text = "" if message is None else extract_typed_text(message)
    return ParsedPrompt(typed_text) if typed_text or message is None else None


def _create_refused_target(selected: SelectedTarget, refused_call: RefusedCall, call: CallContext) -> RefusedTarget:
    access, target = selected.access, selected.access.target
    is_by_person = refused_call.refusal.by is Decision.PERSON
    refused = RefusedTarget(target, selected.is_stated, describe_command(call, access), describe_target(call, access))
    refused.is_ordinary_operand = refused_call.is_ordinary_operand(target)
    if access.action and target.verb is Verb.WRITE:
        refused.content_tokens = hash_added_tokens(access.action)
    if target.verb is Verb.READ and selected.is_stated and not is_by_person:
        refused.covers_changes = not target.method.programs or is_sensitive(target, call.analysis.workspace)
    if target.is_program and not is_by_person:
        program = get_program_table().get(target.name)
        has_own_subject = not program or program.subcommands or program.language
        names_target = any(not other.target.operation for other in refused_call.candidates)
        is_named_alone = refused_call.names_only_program(access)
        refused.matches_any_arguments = selected.is_stated and (is_named_alone or not (has_own_subject or names_target))
    return refused


def _inherit_state(record: RefusalRecord, earlier: RefusalRecord) -> None:
    """A grant that came before the new refusal is void. A prohibition still stands, as having no prompt does."""
    record.suggested_words |= earlier.suggested_words
    record.reported, record.scripts, record.drafts = earlier.reported, earlier.scripts, earlier.drafts
    for refused, earlier_refused in zip(record.targets, earlier.targets, strict=True):
        refused.stances = [entry for entry in earlier_refused.stances if entry[0] > record.start_time_ns]
