"""Searches for every rule's trigger in one pass over a text, before anything is parsed."""

from collections.abc import Callable, Iterable, Sequence

from sandbox_escape.detectors.text.hyperscan_set import TieredSet
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.finding import Source
from sandbox_escape.model.rule import CUSTOM_PREFIX, Clause, Rule
from sandbox_escape.regex import RegexSet, SetFactory, escape, get_shared_set, to_valid_utf8
from sandbox_escape.text.deobfuscate import DecodedText, Deobfuscator
from sandbox_escape.text.escapes import ESCAPE, strip_terminal_codes
from sandbox_escape.text.literals import may_be_serialised
from sandbox_escape.text.string_extraction import MAX_UNESCAPES, iterate_unescaped
from sandbox_escape.text.triggers import derive_triggers

Check = tuple[Rule, Clause]

_MAX_PRECHECK_BYTES = 32 << 10  # Limits duplicate work: a value that fails `is_clean` is scanned again.


class _TriggerSet:
    """The triggers of several patterns in one automaton. The patterns are numbered from `index_offset`."""

    def __init__(
        self, triggers_by_pattern: Sequence[tuple[str, ...]], index_offset: int, create_set: SetFactory
    ) -> None:
        # Each pattern's first trigger has the pattern's index. The second triggers follow all of the first ones.
        first_triggers = [triggers[0] for triggers in triggers_by_pattern]
        second_triggers = {
            index: triggers[1] for index, triggers in enumerate(triggers_by_pattern) if len(triggers) > 1
        }
        self._index_offset = index_offset
        self._pattern_count = len(triggers_by_pattern)
        self._second_index_by_first = {
            first_index: second_index for second_index, first_index in enumerate(second_triggers, self._pattern_count)
        }
        self._regex_set = get_shared_set((*first_triggers, *second_triggers.values()), create_set)

    def find_pattern_indexes(self, text: bytes) -> list[int]:
        """Returns the indexes of the patterns whose triggers all occur in `text`."""
        trigger_indexes = self._regex_set.find_matching_indexes(text)
        if not trigger_indexes:
            return trigger_indexes
        return [
            self._index_offset + index
            for index in trigger_indexes
            if index < self._pattern_count and self._second_index_by_first.get(index, index) in trigger_indexes
        ]


class PatternPrefilter:
    """Custom rules have a separate automaton, so that changing them does not rebuild the one for the packs."""

    def __init__(self, rules: Sequence[Rule], *, deobfuscate: bool, shortcuts: bool) -> None:
        self.shortcuts = shortcuts
        self.settings = frozenset(key for rule in rules for key in rule.settings)
        checks = [(rule, clause) for rule in rules for clause in rule.clauses]
        self.setting_checks = [check for check in checks if _refers_to_setting(*check)]
        self._deobfuscators: dict[Source, Deobfuscator] = {}
        if deobfuscate:
            self._deobfuscators = {source: Deobfuscator(is_shallow=source is Source.RESULT) for source in Source}
        builtin_checks = [(rule, clause) for rule, clause in checks if not rule.id.startswith(CUSTOM_PREFIX)]
        custom_checks = [(rule, clause) for rule, clause in checks if rule.id.startswith(CUSTOM_PREFIX)]

        self._checks: list[Check | None] = [*builtin_checks]
        builtin_triggers = [self._derive_clause_triggers(clause) for _, clause in builtin_checks]
        if self.settings:
            self._checks.append(None)  # The entry for the trigger that matches any setting.
            builtin_triggers.append((_build_settings_trigger(self.settings),))
        self._checks += custom_checks

        find_builtin_indexes = _TriggerSet(
            builtin_triggers, 0, TieredSet if shortcuts else RegexSet
        ).find_pattern_indexes
        self._find_check_indexes: Callable[[bytes], list[int]] = find_builtin_indexes
        if custom_checks:
            custom_triggers = [self._derive_clause_triggers(clause) for _, clause in custom_checks]
            find_custom_indexes = _TriggerSet(custom_triggers, len(builtin_triggers), RegexSet).find_pattern_indexes
            self._find_check_indexes = lambda text: find_builtin_indexes(text) + find_custom_indexes(text)

    def _derive_clause_triggers(self, clause: Clause) -> tuple[str, ...]:
        pattern = (clause.after or clause.regex).pattern
        return derive_triggers(pattern) if self.shortcuts else (pattern,)

    def find_triggered_checks(self, text: bytes) -> tuple[list[Check], bool]:
        """Returns the checks that may match `text` or a value in it, and whether `text` may contain a setting."""
        triggered_checks = [self._checks[index] for index in sorted(self._find_check_indexes(text))]
        return [check for check in triggered_checks if check], None in triggered_checks

    def decode_text(self, text: bytes, source: Source, budget: Budget) -> Iterable[DecodedText]:
        return self._deobfuscators[source].decode_text(text, budget) if self._deobfuscators else ()

    def is_clean(self, value: bytes, source: Source, budget: Budget) -> bool:
        """True if no rule can match `value`, so that it needs no parsing. That is the case for most values."""
        if len(value) > _MAX_PRECHECK_BYTES or not self.shortcuts:
            return False
        value = to_valid_utf8(value)
        find_check_indexes = self._find_check_indexes
        views = iterate_unescaped(value) if b"\\" in value and may_be_serialised(value) else (value,)
        for view_count, text in enumerate(views, 1):
            if view_count == MAX_UNESCAPES or find_check_indexes(text):
                return False
            if ESCAPE in text:
                text = strip_terminal_codes(text)
                if find_check_indexes(text):
                    return False
            if not self._deobfuscators:
                continue
            for decoded in self.decode_text(text, source, budget):
                if decoded.is_too_deep or budget.exhaustion_reason:
                    return False
                if any(map(find_check_indexes, list_views(decoded.text))):
                    return False
                if source is Source.ARGUMENTS and may_hide_commands(decoded.encoding):
                    return False
        return not budget.exhaustion_reason


def may_hide_commands(encoding: str) -> bool:
    """The other obfuscations are only syntax, which the call's parser resolves."""
    return any(layer in encoding for layer in ("base64", "hex", "escape", "percent", "unicode"))


def list_views(decoded: bytes) -> Iterable[bytes]:
    """Always includes `decoded` itself: it may be valid JSON even though its backslashes are literal."""
    return (decoded, *iterate_unescaped(decoded)) if b"\\" in decoded else (decoded,)


def _build_settings_trigger(settings: Iterable[bytes]) -> str:
    """A serialised setting is not of the form `key=value`, so this matches its key unless the value is clearly off."""
    key_pattern = "|".join(escape(setting.decode()) for setting in sorted(settings))
    return rf"""(?:{key_pattern})["']\s*(?:,|:\s*[^\sfFnN0])|(?:{key_pattern})=[^\sfFnN0]"""


def _refers_to_setting(rule: Rule, clause: Clause) -> bool:
    return any(key[1:].decode() in clause.regex.pattern for key in rule.settings)
