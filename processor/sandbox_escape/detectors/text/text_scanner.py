"""The detector for text patterns: it extracts and decodes one call's strings, and matches the triggered clauses."""

from collections.abc import Iterable, Iterator
from functools import partial

from sandbox_escape.detectors.text.pattern_prefilter import PatternPrefilter, list_views, may_hide_commands
from sandbox_escape.detectors.text.text_matcher import TextMatcher
from sandbox_escape.findings.policy import CallPolicy
from sandbox_escape.model.action import Verb
from sandbox_escape.model.candidate import CandidateMatch
from sandbox_escape.model.event import Field, LazyValue
from sandbox_escape.model.finding import Source
from sandbox_escape.model.location import Keys, ScannedText, StringKind
from sandbox_escape.text.deobfuscate import DecodedText
from sandbox_escape.text.escapes import ESCAPE, strip_terminal_codes
from sandbox_escape.text.string_extraction import MAX_UNESCAPES, UnpackOptions, extract_strings, iterate_unescaped

_STEPS_PER_CHECK, _STEPS_PER_SETTING = 4, 30
_MAX_UNSPLIT_ARGUMENT_BYTES = 16 << 10
_DECODED_BYTES_PER_STEP = 20
_RUN, _CONNECT = Verb.RUN, Verb.CONNECT  # Looking up an enum's member is slow enough to show in a profile.


class TextScanner:
    """For one call. Scan its arguments before its result, whose matches count only if the arguments lack them."""

    def __init__(self, prefilter: PatternPrefilter, policy: CallPolicy) -> None:
        self.decoded_arguments: list[ScannedText] = []  # Those that may hold commands.
        self.is_too_deep = False  # A text has more layers of encoding than are decoded.
        self._prefilter = prefilter
        self._policy = policy
        self._budget = policy.call.budget
        self._matcher = TextMatcher(policy)

    def scan_fields(self, fields: Iterable[Field], source: Source) -> Iterator[CandidateMatch]:
        for attribute, value in fields:
            unpacking = UnpackOptions(partial(self._needs_parsing, source) if self._prefilter.shortcuts else None)
            if source is Source.ARGUMENTS:
                # An outline has no numbers and a split may divide a command, so arguments are parsed whole if cheap.
                if isinstance(value, LazyValue):
                    value = value.read(self._budget) or value
                file_keys = self._policy.arguments.content_keys
                if attribute.encode() in file_keys:
                    file_keys |= {b""}
                unpacking = unpacking._replace(max_unchunked_bytes=_MAX_UNSPLIT_ARGUMENT_BYTES, file_keys=file_keys)
            for origin in extract_strings(value, self._budget, unpacking):
                yield from self._scan_string(ScannedText(origin.text, source, attribute, origin), unpacking)

    def scan_resolved_targets(self) -> Iterator[CandidateMatch]:
        """Matches the paths and addresses that differ from their text in the call."""
        targets = [
            (action, target)
            for action in self._policy.call.analysis.actions
            if action.verb is not _RUN
            for target in ((action.word.text,) if action.verb is _CONNECT else action.paths)
            if target != action.word.verbatim_text
        ]
        if targets and self._prefilter.find_triggered_checks(b"\n".join([target for _, target in targets]))[0]:
            for action, target in targets:
                yield from self._matcher.match_target(action, target, self._prefilter.find_triggered_checks(target)[0])

    def _scan_string(self, scanned: ScannedText, unpacking: UnpackOptions) -> Iterator[CandidateMatch]:
        _, source, attribute, origin, *_ = scanned
        yield from self._match_text(scanned)
        # Both forms are matched, since stripping a truncated terminal code also removes a letter of the text.
        if ESCAPE in origin.text:
            scanned = scanned._replace(text=strip_terminal_codes(origin.text), encoded_text=origin.text)
            yield from self._match_text(scanned)
        if origin.name in self._prefilter.settings and origin.kind is not StringKind.FLAT:
            self._budget.spend(_STEPS_PER_SETTING)
            yield from self._match_text(scanned._replace(text=b"%b=%b" % (origin.name, origin.text), is_setting=True))
        for decoded, encoding, encoded_text, _ in self._decode_text(scanned.text, source):
            may_hold_commands = source is Source.ARGUMENTS and may_hide_commands(encoding)
            if may_hold_commands and self._budget.spend(len(decoded) / _DECODED_BYTES_PER_STEP, "deobfuscation_budget"):
                self.decoded_arguments.append(ScannedText(decoded, source, attribute, origin, encoding))
            for string in extract_strings(decoded, self._budget, unpacking):
                before_decoding = encoded_text if string.text is decoded else b""
                yield from self._match_text(
                    ScannedText(string.text, source, attribute, origin, encoding, before_decoding)
                )

    def _match_text(self, scanned: ScannedText) -> Iterable[CandidateMatch]:
        checks, _ = self._prefilter.find_triggered_checks(scanned.text)
        if not (checks or scanned.origin.kind is StringKind.COMMAND_LINE):
            return ()
        self._budget.spend(_STEPS_PER_CHECK * len(checks))
        return self._matcher.match_text(scanned, checks)

    def _decode_text(self, text: bytes, source: Source) -> Iterator[DecodedText]:
        for decoded in self._prefilter.decode_text(text, source, self._budget):
            self.is_too_deep |= decoded.is_too_deep
            if decoded.text:
                yield decoded

    def _needs_parsing(self, source: Source, serialized: bytes, keys: Keys) -> bool:
        if keys and keys[-1] in self._prefilter.settings:
            return True
        for count, text in enumerate(iterate_unescaped(serialized), 1):
            if count == MAX_UNESCAPES or self._can_change_findings(text, source, keys):
                return True
            if ESCAPE in text and self._can_change_findings(text := strip_terminal_codes(text), source, keys):
                return True
            for decoded, encoding, *_ in self._decode_text(text, source):
                if source is Source.ARGUMENTS and may_hide_commands(encoding):
                    return True
                if any(self._can_change_findings(view, source, keys, encoding) for view in list_views(decoded)):
                    return True
        return False

    def _can_change_findings(self, text: bytes, source: Source, keys: Keys, encoding: str = "") -> bool:
        checks, has_setting = self._prefilter.find_triggered_checks(text)
        return any(
            (rule.argument is None or rule.argument in keys or rule.argument in text)
            and self._matcher.can_change_finding(rule, clause, source, encoding)
            for rule, clause in (*checks, *(self._prefilter.setting_checks if has_setting else ()))
        )
