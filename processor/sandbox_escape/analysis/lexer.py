"""Lexes the words of a script in sh, PowerShell or cmd: quotes, expansions and heredocs.

`shell_parser.py` builds commands from them. A general parser takes seconds and most of a gigabyte for a long line of
pipes. These two take linear time, and stop at a limit on tokens and nesting.
"""

import re  # noqa: TID251
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple, Self

from sandbox_escape.analysis import dialects
from sandbox_escape.analysis.dialects import DIALECTS, ESCAPED, OPENER, STRING, TEXT, VARIABLE
from sandbox_escape.analysis.syntax import ARRAY, Command, Part, Substitution, Variable, Word
from sandbox_escape.model.action import ACTION, Language, SourceText, TrackedRange, Value
from sandbox_escape.text.escapes import unescape

MAX_DEPTH = 24
# No real script sustains a higher density of tokens, so the lexer stops early on a text that does.
DENSITY_EXEMPT_TOKENS, _MIN_BYTES_PER_TOKEN = 300, 2
_POWERSHELL_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"\n": b"", b"\r\n": b""}
_ESCAPABLE = (b" \t\"'$`\\;&|()<>!{}#", b'"$`\\')  # Outside and inside double quotes.


class _PendingHeredoc(NamedTuple):
    body: Word  # Filled in at the end of the line.
    delimiter: bytes
    is_expanded: bool
    strips_tabs: bool


class Lexer(ABC):
    def __init__(self, source_text: SourceText, language: Language, start: int, end: int, max_tokens: float) -> None:
        self._source_text = source_text
        self._text = source_text.text
        self._language = language
        self._dialect = DIALECTS[language]
        self._is_posix = language is Language.SHELL
        self._start = self._position = start
        self._end = end
        self._max_tokens = max_tokens
        self._depth = self._substitution_depth = 0
        self._pending_heredocs: list[_PendingHeredoc] = []
        self.token_count = 0
        self.has_hit_limit = False  # The rest of the text was not parsed.

    @abstractmethod
    def parse_commands(self, closer: bytes = b"") -> list[Command]:
        """Parses up to and including `closer`, or to the end of the text."""

    @abstractmethod
    def _parse_words(self, terminators: Collection[bytes]) -> tuple[list[Value], bytes]:
        """Returns the words before the first of `terminators`, and that terminator. Operators are skipped."""

    def _count_token(self) -> bool:
        """Returns False, and stops lexing, if a token or depth limit is exceeded."""
        self.token_count += 1
        is_too_dense = self.token_count > DENSITY_EXEMPT_TOKENS + (self._position - self._start) / _MIN_BYTES_PER_TOKEN
        if self.has_hit_limit or self.token_count > self._max_tokens or self._depth > MAX_DEPTH or is_too_dense:
            self._stop_at_limit()
        return not self.has_hit_limit

    def _stop_at_limit(self) -> None:
        self.has_hit_limit, self._end = True, self._position
        self._source_text.is_parsed = False

    def _lex_word(self) -> Value | None:
        start = self._position
        parts: list[Part] = []
        has_braces = False
        while (piece := self._dialect.word_piece.match(self._text, self._position, self._end)) and self._count_token():
            if piece[0] == b"(" and self._is_function_name(start, parts):
                break
            self._position = piece.end()
            has_braces |= piece.lastindex == TEXT and b"{" in piece[0]
            if piece.lastindex == STRING:
                self._lex_string(piece[0], parts)
            else:
                parts.append(self._lex_part(piece, is_quoted=False))
        if self._position == start:
            self._position += 1  # Skips an uncommon whitespace character.
            return None
        if not has_braces and all(isinstance(part, bytes) for part in parts):
            return Value(self._source_text, start, self._position, b"".join(parts))  # type: ignore[arg-type]
        return Word(self._source_text, start, self._position, b"", parts=parts, has_braces=has_braces)

    def _is_function_name(self, start: int, parts: list[Part]) -> bool:
        has_empty_brackets = self._text.startswith((b"()", b"( )"), self._position)
        is_assignment = b"=" in self._text[start : self._position] if has_empty_brackets else False
        return self._is_posix and has_empty_brackets and len(parts) == 1 and not is_assignment

    def _lex_part(self, piece: re.Match[bytes], *, is_quoted: bool) -> Part:
        kind, raw_text = piece.lastindex, piece[0]
        if kind == ESCAPED:
            escaped = raw_text[1:]
            if not self._is_posix:
                return _POWERSHELL_ESCAPES.get(escaped, escaped) if is_quoted or b"\n" in escaped else escaped
            if escaped[-1:] == b"\n":
                return b""
            # A backslash that escapes nothing is kept, since it may be the separator of a Windows path.
            return escaped if escaped in _ESCAPABLE[is_quoted] else raw_text
        if kind == VARIABLE:
            return Variable(raw_text.strip(b"${}%"), raw_text, is_quoted)
        if kind != OPENER or (is_quoted and raw_text[:1] in b"<>"):
            return raw_text
        if raw_text == b"${":
            return self._lex_parameter(piece.start(), is_quoted=is_quoted)
        return self._lex_substitution(raw_text, is_quoted=is_quoted)

    def _lex_substitution(self, opener: bytes, *, is_quoted: bool) -> Substitution:
        start = self._position - len(opener)
        return self._create_substitution(self._parse_substitution(opener, is_quoted), start, opener, is_quoted)

    def _create_substitution(self, body: list[Command], start: int, opener: bytes, is_quoted: bool) -> Substitution:
        """Its text is marked as an action, because it runs even if its word is only a message."""
        self._source_text.tracked_ranges.append(TrackedRange(self._source_text, start + 1, self._position - 1, ACTION))
        return Substitution(body, opener, is_quoted)

    def _parse_substitution(self, opener: bytes, is_quoted: bool) -> list[Command]:
        if opener == b"`":
            return self._parse_backticks(is_quoted)
        if opener == b"$[":
            return self._parse_arithmetic(self._position, b"]") or []
        if opener == b"$(" and self._is_posix and (arithmetic := self._parse_double_parentheses()):
            return arithmetic
        # A newline inside the substitution does not begin the heredocs of the command around it.
        outer_heredocs, self._pending_heredocs = self._pending_heredocs, []
        self._substitution_depth += 1
        commands = self.parse_commands(b")")
        self._substitution_depth -= 1
        self._pending_heredocs[:0] = outer_heredocs
        return commands

    def _parse_double_parentheses(self) -> list[Command] | None:
        """Call this after a `(`. Returns None, and consumes nothing, unless it opens `((expression))`."""
        start = self._position + 1
        if not self._text.startswith(b"(", self._position) or dialects.COMMAND_START.match(self._text, start):
            return None
        return self._parse_arithmetic(start, b"))")

    def _parse_arithmetic(self, start: int, closer: bytes) -> list[Command] | None:
        """Only the substitutions in an expression run: its `<<` opens no heredoc, and its `>` is no redirection.

        Returns None, and consumes nothing, if the bracket that ends the expression does not begin `closer`.
        """
        expression, depth = Word(self._source_text, start, start, b""), 0
        initial_position, self._position = self._position, start
        self._depth += 1
        while (piece := dialects.ARITHMETIC_PIECE.match(self._text, self._position, self._end)) and self._count_token():
            if piece[0] in (b"(", b"["):
                depth += 1
            elif piece[0] in (b")", b"]"):
                depth -= 1
            if depth < 0:
                break
            self._position = piece.end()
            if piece[0] in (b"$(", b"`"):
                expression.parts.append(self._lex_substitution(piece[0], is_quoted=True))
            elif piece[0] == b'"':
                self._lex_quoted(expression.parts, b'"')
        self._depth -= 1
        expression.end = self._position
        is_closed = self._text.startswith(closer, self._position, self._end)
        self._position = self._position + len(closer) if is_closed else initial_position
        return [Command([expression], is_data=True)] if is_closed else None

    def _parse_backticks(self, is_quoted: bool) -> list[Command]:
        """Like bash, this finds the closing backtick first, and removes one level of escapes before it parses."""
        body = dialects.BACKTICK_BODY.match(self._text, self._position, self._end)
        assert body  # It may be empty.
        self._source_text.is_parsed &= self._text.startswith(b"`", body.end(), self._end)
        self._position = min(body.end() + 1, self._end)
        script = dialects.BACKTICK_ESCAPES[is_quoted].sub(rb"\1", body[0])
        if script == body[0]:
            child_lexer = self._create_child_lexer(self._source_text, *body.span())
        else:
            unescaped_source = SourceText(script, Value(self._source_text, *body.span(), script), self._language)
            child_lexer = self._create_child_lexer(unescaped_source, 0, len(script))
        commands = child_lexer.parse_commands()
        self._merge_child_lexer(child_lexer)
        return commands

    def _create_child_lexer(self, source_text: SourceText, start: int, end: int) -> Self:
        child_lexer = type(self)(source_text, self._language, start, end, self._max_tokens - self.token_count)
        child_lexer._depth = self._depth + 1
        return child_lexer

    def _merge_child_lexer(self, child_lexer: Self) -> None:
        self.token_count += child_lexer.token_count
        self._source_text.is_parsed &= child_lexer._source_text.is_parsed
        if child_lexer.has_hit_limit:
            self._stop_at_limit()

    def _lex_expansions(self, word: Word) -> None:
        """Fills in the parts of `word`, whose text is expanded as if it were between double quotes."""
        raw_text = word.raw_text
        if b"$" not in raw_text and b"`" not in raw_text:
            word.parts.append(raw_text)
            return
        child_lexer = self._create_child_lexer(self._source_text, word.start, word.end)
        child_lexer._lex_quoted(word.parts, b"")
        self._merge_child_lexer(child_lexer)

    def _lex_parameter(self, start: int, *, is_quoted: bool) -> Variable:
        """Lexes `${name…}` after its opener. The rest may hold quotes and further expansions."""
        head = dialects.PARAMETER_HEAD.match(self._text, self._position, self._end)
        assert head  # It may be empty.
        operand = Word(self._source_text, head.end(), head.end(), b"", parts=[b""])
        self._position = head.end()
        self._depth += 1
        match_piece = self._dialect.operand_piece.match
        while (piece := match_piece(self._text, self._position, self._end)) and self._count_token():
            self._position = piece.end()
            if piece[0] == b"}":
                break
            if piece.lastindex == STRING and piece[0] != b"(":
                self._lex_string(piece[0], operand.parts)
            else:
                operand.parts.append(self._lex_part(piece, is_quoted=False))
            operand.end = self._position
        else:
            self._source_text.is_parsed = False
        self._depth -= 1
        return Variable(head[1], self._text[start : self._position], is_quoted, head[2] or b"", operand)

    def _lex_string(self, opener: bytes, parts: list[Part]) -> None:
        start = self._position
        if opener[:1] == b"'":  # The pattern has matched the whole string.
            is_closed = len(opener) > 1 and opener[-1:] == b"'"
            self._source_text.is_parsed &= is_closed
            parts.append(opener[1:-1] if is_closed else opener[1:])
        elif opener == b"$'":
            body = dialects.ANSI_STRING_BODY.match(self._text, start, self._end)
            assert body  # It may be empty.
            self._position = min(body.end() + 1, self._end)
            parts.append(unescape(body[0]))
        elif opener[-1:] == b"(":  # An array, an extended glob, or a PowerShell expression.
            is_data = self._is_posix
            commands = [Command(self._parse_words([b")"])[0], is_data=True)] if is_data else self.parse_commands(b")")
            if is_data and self._text.endswith(b"=(", 0, start):
                parts.append(Substitution(commands, ARRAY, False))
            else:
                parts.append(self._create_substitution(commands, start - 1, b"(", False))
        elif opener[-1:] == b"\n":  # PowerShell's here-string.
            end = self._text.find(b"\n%c@" % opener[1], start - 1, self._end)
            self._position = self._end if end < 0 else end + 3
            parts.append(self._text[start : self._end if end < 0 else end])
            self._source_text.is_parsed &= opener[1:2] == b"'" or b"$(" not in self._text[start : self._position]
        else:
            self._lex_quoted(parts, b'"')

    def _lex_quoted(self, parts: list[Part], closer: bytes) -> None:
        parts.append(b"")
        match_piece = self._dialect.quoted_piece.match
        while (piece := match_piece(self._text, self._position, self._end)) and self._count_token():
            self._position = piece.end()
            if piece[0] == closer:
                return
            parts.append(self._lex_part(piece, is_quoted=True))
        self._source_text.is_parsed &= not closer

    def _open_heredoc(self, operator: bytes, word: Value) -> Word:
        """Returns the heredoc's body, which stays empty until the line ends. `word` is its delimiter."""
        raw_text = word.raw_text
        is_literal = type(word) is Value and b"\\" not in raw_text
        delimiter = word.text if is_literal else dialects.QUOTING.sub(rb"\1\2\3", raw_text)
        body = Word(self._source_text, word.start, word.end, b"")
        self._pending_heredocs.append(_PendingHeredoc(body, delimiter, delimiter == raw_text, operator[-1:] == b"-"))
        return body

    def _lex_heredocs(self) -> None:
        heredocs, self._pending_heredocs = self._pending_heredocs, []
        for heredoc in heredocs:
            body = heredoc.body
            body.start = self._position
            body.end, self._position = self._find_heredoc_end(heredoc)
            if heredoc.is_expanded:
                self._lex_expansions(body)
            else:
                body.parts.append(body.raw_text)

    def _find_heredoc_end(self, heredoc: _PendingHeredoc) -> tuple[int, int]:
        """Returns the offsets at which the body ends and the script continues.

        Without an exact delimiter line, an indented one is used, as in a script that is embedded in YAML.
        """
        text, position, delimiter = self._text, self._position, heredoc.delimiter
        indented_end: tuple[int, int] | None = None
        while position < self._end and (delimiter_start := text.find(delimiter, position, self._end)) >= 0:
            if not self._count_token():
                break
            line_start = text.rfind(b"\n", position, delimiter_start) + 1 or position
            position = text.find(b"\n", delimiter_start, self._end) + 1 or self._end
            if heredoc.is_expanded and _is_continuation(text, line_start):
                continue
            line = text[line_start:position].rstrip(b"\r\n")
            line = line.lstrip(b"\t") if heredoc.strips_tabs else line
            if line == delimiter:
                return line_start, position
            if self._substitution_depth and line.startswith(delimiter + b")"):
                return line_start, delimiter_start + len(delimiter)
            if not indented_end and line.strip() == delimiter:
                indented_end = line_start, position
        self._source_text.is_parsed &= indented_end is not None
        return indented_end or (self._end, self._end)


def _is_continuation(text: bytes, line_start: int) -> bool:
    """True if the line before `line_start` ends in an odd number of backslashes."""
    previous_line = text[max(line_start - 100, 0) : line_start - 1]
    return (len(previous_line) - len(previous_line.rstrip(b"\\"))) % 2 == 1
