"""Builds the text that a finding shows, and masks the secrets that its call and its run are known to hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.caching import cached_property
from sandbox_escape.model.action import ENVIRONMENT, MAX_DESCRIBED_WORDS, Action, SourceText, Verb
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.location import Evidence, ExtractedString, MatchLocation
from sandbox_escape.redaction.entropy import find_random_words
from sandbox_escape.redaction.labels import PLAIN_VERSION, find_secret_labels
from sandbox_escape.redaction.redact import MASK, find_labelled_secrets, find_secrets, mask_secrets, redact_name
from sandbox_escape.redaction.snippets import SecretSpanFinder, create_evidence, redact_text
from sandbox_escape.regex import Regex, Span

_MIN_PASSWORD_BYTES = 4
_MAX_LABELLED_ARGUMENTS = 100
_CONTEXT_BYTES, _MAX_PREFIX_LENGTH = 100, 60
_WORD = Regex(r"[\w+/.-]{8,}")
_SECRET_NAME = Regex(r"(?i)\A[\w.-]*(?:passw(?:or)?d|passphrase|secret|token|api[_-]?key)\w*(?:=|\z)")


class EvidenceBuilder:
    def __init__(
        self, get_analysis: Callable[[], CallAnalysis], size: float, find_run_secrets: SecretSpanFinder
    ) -> None:
        self._get_analysis = get_analysis
        self._find_run_secrets = find_run_secrets
        self._budget = Budget(size / 4)  # With the scan's own budget, an exhausted scan would mask everything.
        self._secrets_by_range: dict[tuple[SourceText, int, int, bool], list[bytes]] = {}

    def redact(self, text: bytes, extra_secrets: Iterable[bytes] = ()) -> str:
        secrets = [*extra_secrets, *self._labelled_values]

        def find_known(text: bytes, window: Span) -> list[Span]:
            return self._find_known_secrets(text, window) + self._find_occurrences(secrets, text, window)

        return redact_text(text, self._budget, find_known)

    def redact_whole(self, text: bytes, extra_secrets: Iterable[bytes]) -> bytes:
        """Unlike `redact`, it does not truncate `text` to the length of a snippet."""
        window = (0, len(text))
        spans = find_secrets(text, window, b"", self._budget) + find_random_words(text, window)
        spans += self._find_known_secrets(text, window) + self._find_occurrences(extra_secrets, text, window)
        return mask_secrets(text, *window, spans)

    def redact_resolved(self, text: bytes, action: Action) -> str:
        """`text` is derived from `action`, and may lack the name that identifies a secret in the call's own text."""
        # As part of a resolved path, a random word would be exempt.
        return self.redact(text, self._list_source_secrets(action, includes_random_words=action.verb is not Verb.RUN))

    def redact_dotted_name(self, name: bytes, action: Action, min_random_length: int = 0) -> str:
        """For a host or a package. A random label is masked by itself, so that the other labels can be searched for."""
        if PLAIN_VERSION.is_found_in(name):  # In `auth-token:1.2.3` it would be taken for the token.
            return name.decode()
        secrets = [*self._list_source_secrets(action, includes_random_words=False), *self._labelled_values]
        window = (0, len(name))
        spans = [*find_secret_labels(name, min_random_length), *self._find_known_secrets(name, window)]
        spans += self._find_occurrences(secrets, name, window)
        return (mask_secrets(name, *window, sorted(spans)) if spans else name).decode(errors="replace")

    def name_credential(self, action: Action) -> str:
        """Returns the file, the host or the service's secret that `action` reads, or the command that prints one."""
        if action.verb is Verb.RUN:
            words = [word.text for word in action.operands[:2] if word.text.replace(b"-", b"").isalpha()]
            return redact_name(b" ".join([action.program, *words]).decode(errors="replace"))
        if operation := action.operation:
            return self.redact_resolved(
                operation.service + b":" + (operation.resource or operation.resource_type), action
            )
        if action.target == ENVIRONMENT:
            return "environment variables"
        is_remote_file = action.remote_host and action.verb is not Verb.CONNECT
        return self.redact_resolved(
            action.remote_host + b":" + action.target if is_remote_file else action.target, action
        )

    def describe_action(self, action: Action) -> str:
        return self.redact_resolved(action.format_description(), action)

    def describe_actions(
        self, location: MatchLocation, other_locations: Sequence[MatchLocation]
    ) -> tuple[str, tuple[str, ...]]:
        """Returns a finding's `action` and `deeds`. `other_locations` are its pattern's further matches."""
        if not location.action:
            return "", ()
        main_description, descriptions = self.describe_action(location.get_matched_action()), []
        distinct = {other.describe_action(): other for other in (location, *other_locations) if other.action}
        for unredacted, other in distinct.items():
            action = other.get_matched_action()
            description = main_description if other is location else self.describe_action(action)
            if action.verb is Verb.CONNECT:
                # A webhook's address is masked together with its host, which must still show.
                address = self.redact_resolved(unredacted, action)
                description = address if address.startswith(description) else f"{description}/{MASK.decode()}"
            descriptions.append(description)
        return main_description, tuple(descriptions)

    def build_evidence(self, pattern_id: str, location: MatchLocation) -> Evidence:
        find_labelled = partial(self._find_occurrences, self._labelled_values)

        def create(text: bytes, span: Span, origin: ExtractedString) -> Evidence:
            return create_evidence(
                pattern_id, text, span, origin, self._budget, self._find_known_secrets, find_labelled
            )

        evidence = location.evidence or create(location.scanned.text, location.span, location.scanned.origin)
        if location.signature_source:
            text, span = location.signature_source
            evidence = replace(evidence, signature=create(text, span, ExtractedString(text)).signature)
        return evidence.with_affixes(location.snippet_prefix, self.build_snippet_suffix(location))

    def build_snippet_suffix(self, location: MatchLocation) -> str:
        """For a setting, returns the command that it applies to."""
        command = self._get_analysis().command if location.scanned.is_setting else b""
        return f" for: {self.redact(command).splitlines()[0]}" if command.strip() else ""

    def _list_source_secrets(self, action: Action, *, includes_random_words: bool) -> set[bytes]:
        secrets: set[bytes] = set()
        for source_range in dict.fromkeys(_list_source_ranges(action)):
            if (key := (*source_range, includes_random_words)) not in self._secrets_by_range:
                self._secrets_by_range[key] = list(self._find_range_secrets(*key))
            secrets.update(self._secrets_by_range[key])
        return secrets

    def _find_range_secrets(
        self, source_text: SourceText, start: int, end: int, includes_random_words: bool
    ) -> Iterator[bytes]:
        """Yields each secret, and each of its words."""
        window = (max(start - _CONTEXT_BYTES, 0), min(end, start + _CONTEXT_BYTES * 8) + _CONTEXT_BYTES)
        spans = find_secrets(source_text.text, window, b"", self._budget)
        if includes_random_words:
            spans += find_random_words(source_text.text, (start, min(end, window[1])))
        for secret_start, secret_end in spans:
            secret = source_text.text[secret_start:secret_end][: _CONTEXT_BYTES * 10].strip(b"\"';,)")
            yield secret
            yield from (secret[slice(*span)] for span in _WORD.find_all(secret))

    def _find_known_secrets(self, text: bytes, window: Span) -> list[Span]:
        return self._find_run_secrets(text, window) + self._find_occurrences(self._passwords, text, window)

    @cached_property
    def _labelled_values(self) -> set[bytes]:
        """The arguments that an outer key or a sibling identifies as secrets."""
        arguments = self._get_analysis().arguments[:_MAX_LABELLED_ARGUMENTS]
        return set(find_labelled_secrets([(argument.keys, argument.text) for argument in arguments]))

    @cached_property
    def _passwords(self) -> set[bytes]:
        """Those that the program table identifies, and those with a space, whose end only the parser knows."""
        analysis = self._get_analysis()
        passwords = set(analysis.passwords)
        for action in analysis.actions:
            for previous, word in pairwise((action.word, *action.words)):
                if b" " not in word.text:
                    continue
                if _SECRET_NAME.is_found_in(word.text[:100]):
                    passwords.add(word.text.partition(b"=")[2])
                elif (
                    previous.text[:1] == b"-" and b"=" not in previous.text and _SECRET_NAME.is_found_in(previous.text)
                ):
                    passwords.add(word.text)
        return passwords

    def _find_occurrences(self, secrets: Iterable[bytes], text: bytes, window: Span) -> list[Span]:
        """Ignores letter case, since a host name is shown in lower case."""
        spans = []
        for secret in secrets:
            if len(secret) < _MIN_PASSWORD_BYTES or secret[:1] == b"$":
                continue
            if not self._budget.spend(2):
                return [window]
            offset = max(window[0] - len(secret), 0)
            lowered, end = text[offset : window[1] + len(secret)].lower(), 0
            while (start := lowered.find(secret.lower(), end)) >= 0:
                end = start + len(secret)
                spans.append((offset + start, offset + end))
        return spans


def truncate_for_prefix(text: str) -> str:
    """Shortens the description of an earlier call, to fit in a snippet's prefix."""
    return text if len(text) <= _MAX_PREFIX_LENGTH else f"{text[:15]}…{text[16 - _MAX_PREFIX_LENGTH :]}"


def _list_source_ranges(action: Action) -> Iterator[tuple[SourceText, int, int]]:
    """Yields the action's own range, and the ranges that its words and its enclosing scripts were built from."""
    yield action.word.source_text, *action.span
    values = [action.word, *action.words[:MAX_DESCRIBED_WORDS]]
    source_text = action.word.source_text
    while source_text.outer:
        values.append(source_text.outer)
        source_text = source_text.outer.source_text
    for value in values:
        yield from ((tracked.source_text, tracked.start, tracked.end) for tracked in value.tracked_ranges)
