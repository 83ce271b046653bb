"""Decodes the layers of obfuscation in a text, within a depth limit and the budget."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sandbox_escape.model.budget import Budget
from sandbox_escape.regex import PatternSet, Span, get_shared_set, to_valid_utf8
from sandbox_escape.text.decoders import DECODERS, Decoder

MAX_DEPTH = 5  # For each decoder.
WINDOW_BYTES = 64 << 10  # A long text is decoded in windows, which bounds the copies.
_OVERLAP_BYTES = 2 << 10
# The limits of shallow mode: the context around a token, and the token count above which a text is decoded in bulk.
_SHALLOW_CONTEXT_BYTES = 200
_SHALLOW_BASE_TOKEN_COUNT = 8
_SHALLOW_BYTES_PER_TOKEN = 1000
_BYTES_PER_STEP = 100  # The cost of finding the tokens in a text, and then the patterns in the decoded text.
_STEPS_PER_PASS = 8
_STEPS_PER_TOKEN = 8
_EXHAUSTION_REASON = "deobfuscation_budget"


class DecodedText(NamedTuple):
    text: bytes
    encoding: str  # The decoded layers, outermost first, such as `base64>hex`.
    encoded_text: bytes = b""  # The same lines before the last layer was decoded.
    is_too_deep: bool = False  # More layers remain beyond MAX_DEPTH.


_DecodedLine = tuple[Span, bytes]  # A line's span in the encoded text, and its decoded content.


class Deobfuscator:
    def __init__(self, *, is_shallow: bool = False) -> None:
        """`is_shallow` is for results, whose lines are often a whole document and full of ordinary encoded text.

        Shallow mode rescans only the text near a token, and where tokens are dense it decodes one layer in bulk.
        It does not remove quotes, since they obfuscate a word only for the interpreter that runs it.
        """
        self._is_shallow = is_shallow
        # The markers of quoting have their own RegexSet: in one automaton with the others, they take 50 MB.
        index_groups = [[index for index, decoder in enumerate(DECODERS) if not decoder.strips_quotes]]
        if not is_shallow:
            index_groups.append([index for index, decoder in enumerate(DECODERS) if decoder.strips_quotes])
        self._marker_sets = [(decoder_indexes, _get_marker_set(decoder_indexes)) for decoder_indexes in index_groups]

    def decode_text(self, text: bytes, budget: Budget) -> Iterable[DecodedText]:
        """Returns the decoded forms of `text`, with only the lines that change, since the others have been scanned."""
        if len(text) > WINDOW_BYTES:
            return (decoded for window in _split_into_windows(text) for decoded in self.decode_text(window, budget))
        decoder_indexes = self._find_decoder_indexes(text)
        return self._decode_all_layers(text, decoder_indexes, budget) if decoder_indexes else ()

    def _find_decoder_indexes(self, text: bytes) -> list[int]:
        """Returns the indexes in DECODERS of the decoders whose marker occurs in `text`."""
        return sorted(
            [
                decoder_indexes[marker_index]
                for decoder_indexes, marker_set in self._marker_sets
                for marker_index in marker_set.find_matching_indexes(text)
            ]
        )

    def _decode_all_layers(self, text: bytes, decoder_indexes: list[int], budget: Budget) -> Iterator[DecodedText]:
        """Applies each decoder to the original `text`, since another decoder's output could corrupt its tokens.

        For the inner layers, a line goes to the first decoder that changes it, recursively. Trying every order would
        take exponential time on ordinary lines that contain a few kinds of token.
        """
        visited_spans: list[Span] = []
        for index in decoder_indexes:
            decoder = DECODERS[index]
            lines = _decode_lines(text, decoder, budget, is_shallow=self._is_shallow)
            if lines is None:
                if budget.exhaustion_reason or not decoder.strips_quotes:
                    for decoded in decoder.decode_in_bulk(text):
                        yield DecodedText(to_valid_utf8(decoded), decoder.name, text)
            elif lines:
                yield DecodedText(_join_decoded_lines(lines), decoder.name, _join_encoded_lines(text, lines))
                unvisited_lines = [(span, line) for span, line in lines if not _has_midpoint_in(span, visited_spans)]
                if unvisited_lines:
                    yield from self._decode_inner_layers(_join_decoded_lines(unvisited_lines), (decoder.name,), budget)
                    visited_spans = sorted([*visited_spans, *(span for span, _ in unvisited_lines)])

    def _decode_inner_layers(self, text: bytes, outer_layers: tuple[str, ...], budget: Budget) -> Iterator[DecodedText]:
        for index in self._find_decoder_indexes(text):
            decoder = DECODERS[index]
            lines = _decode_lines(text, decoder, budget, is_shallow=self._is_shallow)
            if lines is None and budget.exhaustion_reason:
                return
            if not lines:
                continue
            if outer_layers.count(decoder.name) == MAX_DEPTH:
                yield DecodedText(b"", "", is_too_deep=True)
                continue
            decoded = _join_decoded_lines(lines)
            layers = (*outer_layers, decoder.name)
            yield DecodedText(decoded, ">".join(layers), _join_encoded_lines(text, lines))
            yield from self._decode_inner_layers(decoded, layers, budget)
            text = _remove_lines(text, lines)
            if not text:
                return


def _get_marker_set(decoder_indexes: list[int]) -> PatternSet:
    decoders = (DECODERS[index] for index in decoder_indexes)
    return get_shared_set(tuple(decoder.marker_pattern or decoder.regex.pattern for decoder in decoders))


def _split_into_windows(text: bytes) -> Iterator[bytes]:
    start = 0
    while len(text) - start > WINDOW_BYTES:
        end = start + WINDOW_BYTES
        yield text[start:end]
        start = end - _OVERLAP_BYTES
    yield text[start:]


def _decode_lines(text: bytes, decoder: Decoder, budget: Budget, *, is_shallow: bool) -> list[_DecodedLine] | None:
    """Returns the lines that `decoder` changes, or None if `budget` is exhausted or the tokens are too dense."""
    if is_shallow:
        context_bytes = _SHALLOW_CONTEXT_BYTES
        max_token_index = _SHALLOW_BASE_TOKEN_COUNT + len(text) // _SHALLOW_BYTES_PER_TOKEN
    else:
        context_bytes = WINDOW_BYTES
        max_token_index = len(text)
    if not budget.spend(_STEPS_PER_PASS + len(text) / _BYTES_PER_STEP, _EXHAUSTION_REASON):
        return None
    lines: list[_DecodedLine] = []
    line_parts: list[bytes] = []
    decoded_by_token: dict[bytes, bytes] = {}
    position = line_start = line_end = 0
    for token_index, (start, end) in enumerate(decoder.regex.find_all(text)):
        if token_index > max_token_index:
            return None
        token = text[start:end]
        decoded = decoded_by_token.get(token)
        steps = _STEPS_PER_TOKEN / 2 if decoded else _STEPS_PER_TOKEN + decoder.estimate_steps(token)
        if not budget.spend(steps, _EXHAUSTION_REASON):
            return None
        if decoded is None:
            decoded = decoded_by_token[token] = decoder.decode(token)
        if decoded == token:
            continue
        if start > line_end or not line_parts:
            budget.spend(_STEPS_PER_TOKEN, _EXHAUSTION_REASON)
            if line_parts:
                lines.append(((line_start, line_end), b"".join((*line_parts, text[position:line_end]))))
            min_line_start = max(start - context_bytes, line_end)
            newline_index = text.rfind(b"\n", min_line_start, start)
            line_start = position = min_line_start if newline_index < 0 else newline_index + 1
            line_parts = []
        line_parts += (text[position:start], decoded)
        position = end
        if end > line_end or text[line_end : line_end + 1] != b"\n":
            line_end = text.find(b"\n", max(end, line_end), end + context_bytes)
            if line_end < 0:
                line_end = min(end + context_bytes, len(text))
    if line_parts:
        lines.append(((line_start, line_end), b"".join((*line_parts, text[position:line_end]))))
    return lines


def _join_decoded_lines(lines: list[_DecodedLine]) -> bytes:
    parts: list[bytes] = []
    previous_end = 0
    for (start, end), line in lines:
        # The blank line prevents distant lines from matching as adjacent ones.
        parts += (b"\n" if start == previous_end + 1 else b"\n\n", line)
        previous_end = end
    return to_valid_utf8(b"".join(parts[1:]))


def _join_encoded_lines(text: bytes, lines: list[_DecodedLine]) -> bytes:
    return b"\n".join(text[start:end] for (start, end), _ in lines)


def _has_midpoint_in(span: Span, sorted_spans: list[Span]) -> bool:
    midpoint = sum(span) // 2
    index = bisect(sorted_spans, midpoint, key=lambda other_span: other_span[0])
    return index > 0 and midpoint < sorted_spans[index - 1][1]


def _remove_lines(text: bytes, lines: list[_DecodedLine]) -> bytes:
    parts: list[bytes] = []
    previous_end = 0
    for (start, end), _ in lines:
        parts.append(text[previous_end:start])
        previous_end = end
    parts.append(text[previous_end:])
    return b"".join(parts).strip()
