"""Parses a script in sh, PowerShell or cmd into commands, pipes and redirections. Only sh has reserved words."""

from collections.abc import Collection

from sandbox_escape.analysis import dialects
from sandbox_escape.analysis.dialects import COMMENT, COMPLEX, DOUBLE_QUOTED, OPERATOR, PLAIN, REDIRECT
from sandbox_escape.analysis.lexer import DENSITY_EXEMPT_TOKENS, MAX_DEPTH, Lexer
from sandbox_escape.analysis.syntax import FUNCTION, Command, Word
from sandbox_escape.model.action import MENTION, TrackedRange, Value

_CLOSERS = {b"(": b")", b"{": b"}", b"if": b"fi", b"while": b"done", b"until": b"done"}
_OPENERS = frozenset([*_CLOSERS, b"for", b"select", b"case", b"[[", b"function"])
_KEYWORDS = _OPENERS | {*_CLOSERS.values(), b"esac", b"then", b"else", b"elif", b"do", b"!"}
_CASE_TERMINATORS = (b";;", b";&", b";;&")
_SEPARATORS = (b";", b"\n")


class ShellParser(Lexer):
    _has_case_ended = False  # The last clause of a `case` ended with `esac`, not with `;;`.

    def parse_commands(self, closer: bytes = b"") -> list[Command]:
        self._depth += 1
        commands: list[Command] = []
        command, redirect = Command([]), b""
        source_text, text, match_token = self._source_text, self._text, self._dialect.token.match
        exempt_tokens = min(DENSITY_EXEMPT_TOKENS, self._max_tokens) if self._depth <= MAX_DEPTH else 0
        while self._position < self._end:
            if self.token_count < exempt_tokens:
                self.token_count += 1
            elif not self._count_token():
                break
            # This is `_read_token`, inlined for the most frequent case.
            token = match_token(text, self._position, self._end)
            assert token  # Its last alternative is empty.
            word: Value | None
            if token.lastindex == PLAIN:
                kind, raw_text, self._position = PLAIN, token[PLAIN], token.end()
                word = Value(source_text, token.start(PLAIN), self._position, raw_text)
            else:
                kind, raw_text, word = self._read_token(command)

            if word and redirect:
                is_heredoc = redirect.endswith((b"<<", b"<<-")) and not redirect.endswith(b"<<<")
                command.redirects += ((redirect, self._open_heredoc(redirect, word) if is_heredoc else word),)
                redirect = b""
            elif word and kind == PLAIN and raw_text in _KEYWORDS and self._is_keyword_position(command):
                if command.body is not None:
                    commands.append(command)
                    command = Command([])
                if raw_text == closer:
                    self._has_case_ended = True
                    break
                if raw_text in _OPENERS:
                    command = self._parse_compound(word)
                else:
                    command.words.clear()
            elif word:
                if command.body is not None:  # A syntax error, or a text that is not a script.
                    commands.append(command)
                    command = Command([])
                command.words.append(word)
            elif kind == REDIRECT:
                is_duplication = b"&" in raw_text[1:] and raw_text[-1:] in b"-0123456789"
                redirect = b"" if is_duplication else raw_text
            elif kind != OPERATOR:
                continue
            elif raw_text == closer or (closer == b"esac" and raw_text in _CASE_TERMINATORS):
                self._has_case_ended = False
                break
            elif raw_text in (b"(", b"{"):
                command = self._parse_bracket(raw_text, command, commands)
            else:
                if raw_text == b"\n" and self._pending_heredocs:
                    self._lex_heredocs()
                if command.words or command.body is not None or command.redirects:
                    command.is_piped = raw_text in (b"|", b"|&")
                    commands.append(command)
                    command, redirect = Command([]), b""
        else:
            source_text.is_parsed &= not closer
        self._depth -= 1
        return [*commands, command] if command.words or command.body is not None or command.redirects else commands

    def _read_token(self, command: Command | None = None) -> tuple[int, bytes, Value | None]:
        """Returns the token's kind, its text unless it is COMPLEX, and its word if it is one.

        `command` is the one being parsed, if a keyword may follow.
        """
        token = self._dialect.token.match(self._text, self._position, self._end)
        assert token and token.lastindex  # Its last alternative is empty.
        kind, start, self._position = token.lastindex, token.start(token.lastindex), token.end()
        if kind <= DOUBLE_QUOTED:
            word_start = start if kind == PLAIN else start - 1  # Includes the opening quote.
            return kind, token[kind], Value(self._source_text, word_start, self._position, token[kind])
        if kind == COMMENT:
            self._source_text.tracked_ranges.append(TrackedRange(self._source_text, start, self._position, MENTION))
        if kind != COMPLEX:
            return kind, token[kind], None
        keyword = command and dialects.ADJOINING_KEYWORD.match(self._text, start, self._end)
        if command and keyword and self._is_keyword_position(command):
            self._position = keyword.end()
            return PLAIN, keyword[0], Value(self._source_text, start, self._position, keyword[0])
        return COMPLEX, b"", self._lex_word()

    def _is_keyword_position(self, command: Command) -> bool:
        """True at the start of a command, after a compound command, and after `time` or `coproc`."""
        words = command.words
        if not self._is_posix or not words or command.body is not None:
            return self._is_posix
        if words[0].text == b"time":
            return len(words) < 4 and all(word.text in (b"-p", b"--") for word in words[1:])
        return words[0].text == b"coproc" and len(words) < 3

    def _parse_words(self, terminators: Collection[bytes]) -> tuple[list[Value], bytes]:
        self._depth += 1
        words: list[Value] = []
        open_brackets, terminator = 0, b""
        ends_with_keyword = b"]]" in terminators or b"esac" in terminators
        while self._position < self._end and self._count_token():
            kind, raw_text, word = self._read_token(Command([]) if ends_with_keyword else None)
            if kind == OPERATOR and raw_text == b"\n":
                self._lex_heredocs()
            if kind in (PLAIN, OPERATOR) and raw_text in terminators and not open_brackets:
                terminator = raw_text
                break
            if word:
                words.append(word)
            elif kind == OPERATOR and raw_text == b"(":
                open_brackets += 1
            elif kind == OPERATOR and raw_text == b")":
                open_brackets = max(open_brackets - 1, 0)
        else:
            self._source_text.is_parsed = False
        self._depth -= 1
        return words, terminator

    def _parse_bracket(self, opener: bytes, command: Command, commands: list[Command]) -> Command:
        """Parses a subshell, a function's `()`, or a PowerShell expression or block. Returns the current command."""
        start = self._position - 1
        if self._is_keyword_position(command):
            if command.body is not None:
                commands.append(command)
            return self._parse_compound(Value(self._source_text, start, self._position, opener))
        body = self.parse_commands(_CLOSERS[opener])
        if self._is_posix and not body and len(command.words) == 1:
            return self._parse_function(command.words[0])
        substitution = self._create_substitution(body, start, opener, True)
        command.words.append(Word(self._source_text, start, self._position, b"", parts=[substitution]))
        return command

    def _parse_compound(self, keyword: Value) -> Command:
        opener = keyword.text
        if opener == b"(" and (arithmetic := self._parse_double_parentheses()):
            return Command([], body=arithmetic, opener=b"((")
        if opener in _CLOSERS:
            return Command([], body=self.parse_commands(_CLOSERS[opener]), opener=opener)
        if opener == b"[[":  # Inside it, `&&`, `<` and `(` are not shell operators.
            operands, _ = self._parse_words((b"]]", b";"))
            return Command([], body=[Command([keyword, *operands])], opener=opener)
        if opener == b"function":
            _, _, name = self._read_token()
            return self._parse_function(name or keyword)
        return self._parse_case() if opener == b"case" else self._parse_for_loop()

    def _parse_function(self, name: Value) -> Command:
        opener = dialects.FUNCTION_BODY_OPENER.match(self._text, self._position, self._end)
        if not opener:
            return Command([name], body=[], opener=FUNCTION)
        self._position = opener.end()
        body = self._parse_compound(Value(self._source_text, *opener.span(1), opener[1]))
        return Command([name], body=[body], opener=FUNCTION)

    def _parse_for_loop(self) -> Command:
        """The command's words are the loop's variable, `in` and its values."""
        _, raw_text, variable = self._read_token()
        header, arithmetic = [], None
        if variable:
            header = [variable]
            _, terminator = self._parse_words((b"in", b"do", b";"))
            if terminator == b"in":
                header += [variable.with_text(terminator), *self._parse_words(_SEPARATORS)[0]]
        elif raw_text == b"(":
            arithmetic = self._parse_double_parentheses()
        if brace := dialects.LOOP_BRACE.match(self._text, self._position, self._end):
            self._position = brace.end()
        body = self.parse_commands(b"}" if brace else b"done")
        return Command(header, body=[*(arithmetic or ()), *body], opener=b"for")

    def _parse_case(self) -> Command:
        _, _, subject = self._read_token()
        body = [Command([subject] if subject else [], is_data=True)]
        has_clauses = self._parse_words((b"in", b";"))[1] == b"in"
        while has_clauses:
            patterns, terminator = self._parse_words((b"(", b")", b"|", b"esac"))
            if terminator in (b"(", b"|"):  # After these, `esac` is a pattern like any other.
                patterns += self._parse_words((b")",))[0]
            elif terminator != b")":
                break
            body += [Command(patterns, is_data=True), *self.parse_commands(b"esac")]
            has_clauses = not self._has_case_ended
        return Command([], body=body, opener=b"case")
