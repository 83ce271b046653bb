"""Where in a call a match lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from posixpath import normpath
from typing import NamedTuple

from sandbox_escape.model.action import Action, SourceText, Verb
from sandbox_escape.model.finding import Source
from sandbox_escape.regex import Regex, Span

# Jaeger's Elasticsearch and Cassandra stores do not index values over 256 characters.
MAX_BYTES = 200
_MAX_REPEATS, _MAX_ADDRESS_BYTES = 1000, 4096
_ADDRESS_PATH = Regex(r"\A(?:[\w+.-]*://)?[^/?#]*/?([^?#]*)")

Keys = tuple[bytes, ...]
# A credential's source and its sink. Each is an action of this call, or a redacted name from an earlier one.
Flow = tuple[Action | str, Action | str]


class StringKind(Enum):
    VALUE = auto()
    KEY = auto()
    COMMAND_LINE = auto()  # A list's members, joined by spaces.
    WORD = auto()  # One of those members.
    FLAT = auto()  # Serialized text that is only unescaped, because the budget did not allow parsing it.


class ExtractedString(NamedTuple):
    text: bytes
    keys: Keys = ()  # Its key path, outermost first.
    kind: StringKind = StringKind.VALUE

    @property
    def name(self) -> bytes:
        return self.keys[-1] if self.keys and self.kind is not StringKind.KEY else b""


class ScannedText(NamedTuple):
    """A string of a call, or text that was decoded from one."""

    text: bytes
    source: Source
    attribute: str
    origin: ExtractedString  # Before any decoding.
    encoding: str = ""  # The layers that were decoded, as `base64>hex`.
    encoded_text: bytes = b""  # The same lines before the last layer was decoded.
    is_setting: bool = False  # `text` is a key and its value, as `key=value`.


@dataclass(frozen=True, slots=True)
class Evidence:
    """The redacted text that a finding shows."""

    signature: str
    snippet: str = ""
    highlight: tuple[int, int] = (0, 0)

    def with_affixes(self, prefix: str, suffix: str) -> "Evidence":
        snippet = truncate_and_decode((prefix + self.snippet + suffix).encode())
        start, end = (min(len(prefix) + offset, len(snippet)) for offset in self.highlight)
        return Evidence(self.signature, snippet, (start, end))


class MatchLocation(NamedTuple):
    scanned: ScannedText
    span: Span
    action: Action | None = None
    signature_source: tuple[bytes, Span] | None = None  # The signature's text and span, if not in `scanned`.
    snippet_prefix: str = ""  # Describes the earlier call or the boundary that makes it a match. Redacted.
    evidence: Evidence | None = None  # Shown instead of `scanned`.
    boundary_id: str = ""
    flows: Sequence[Flow] | None = None  # None if the match is of the credential itself.

    def with_explanation(self, snippet_prefix: str, signature: bytes) -> "MatchLocation":
        return self._replace(snippet_prefix=snippet_prefix, signature_source=(signature, (0, len(signature))))

    def get_matched_action(self) -> Action:
        """If the action's target is a glob or a directory, the result names the file that matched."""
        assert self.action
        if self.signature_source and self.signature_source[0] in self.action.aliases:
            return replace(self.action, target=self.signature_source[0])
        return self.action

    def describe_action(self) -> bytes:
        """Returns the action as a finding has it, but not redacted. A host is followed by its address's path."""
        if not self.action:
            return b""
        if self.action.verb is not Verb.CONNECT:
            return self.get_matched_action().format_description()
        address = self.action.word.text[:_MAX_ADDRESS_BYTES]
        start, end = _ADDRESS_PATH.find(address, 0, 1) or (0, 0)
        path = address[start:end]
        if b".." in path:
            path = normpath(b"/" + path).lstrip(b"/")
        return b"%b/%b" % (self.action.format_description(), path)


def create_location(source_text: SourceText, span: Span, action: Action | None) -> MatchLocation:
    source_text, span, argument = _map_to_argument(source_text, span)
    origin = ExtractedString(source_text.text, argument.keys)
    return MatchLocation(ScannedText(source_text.text, Source.ARGUMENTS, argument.attribute, origin), span, action)


def locate_action(action: Action) -> MatchLocation:
    return create_location(action.word.source_text, action.span, action)


def get_line_span(text: bytes, span: Span) -> Span:
    """Extends `span` to the start of its first line and the end of its last line."""
    start, end = span
    line_end = text.find(b"\n", max(start, end - 1))
    return text.rfind(b"\n", 0, start) + 1, len(text) if line_end < 0 else line_end


def truncate_and_decode(text: bytes) -> str:
    return text[:MAX_BYTES].decode(errors="ignore")


def _map_to_argument(source_text: SourceText, span: Span) -> tuple[SourceText, Span, SourceText]:
    """Returns the outermost text that contains the match verbatim, the match's span there, and the argument."""
    matched, root = source_text.text[span[0] : span[1]], source_text
    while outer := root.outer:
        if root is source_text:
            outer_text = outer.source_text.text
            start = span[0]
            if source_text.text is not outer_text:
                start = outer_text.find(matched, outer.start, outer.end)
                for _ in range(min(source_text.text.count(matched, 0, span[0]), _MAX_REPEATS)):
                    if start >= 0:
                        start = outer_text.find(matched, start + 1, outer.end)
            if start >= 0:
                source_text, span = outer.source_text, (start, start + len(matched))
        root = outer.source_text
    return source_text, span, root
