"""Finds the literal paths, addresses and commands in Python and JavaScript, and tracks them through variables.

Only expressions are parsed, not control flow: each function or loop body is evaluated once, where it is defined.
"""

# As in the lexer, no pattern here can read a byte more than twice.
import re  # noqa: TID251
from collections.abc import Iterator
from itertools import chain, product

from sandbox_escape.analysis import library_functions, line_selection
from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.analysis.expression_values import ExpressionValue, FunctionCall
from sandbox_escape.analysis.lexer import MAX_DEPTH
from sandbox_escape.model.action import ACTION, MENTION, UNKNOWN, Language, SourceText, TrackedRange, Value
from sandbox_escape.regex import Regex
from sandbox_escape.text.escapes import unescape

_STEPS_PER_TOKEN = 8  # Includes the cost of evaluating the token.
_STRING, _NAME, _COMMENT, _PUNCTUATION = range(1, 5)
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}"}
_EXPRESSION_TERMINATORS = frozenset([b"", b",", b";", b"\n", b")", b"]", b"}", b":", b"=", b"=>", b"as", b"for"])
_IGNORED_KEYWORDS = frozenset(
    b"const let var await new return with if elif while not async yield throw assert typeof".split()
)
_BOOLEANS = (b"true", b"false", b"True", b"False")
_ACTION_CALL = Regex(
    r"\b(?:system|popen|Popen|run|call|check_\w+|getoutput|exec\w*|spawn\w*|open|read_\w+|write_\w+|\w+File\w*|copy\w*"
    r"|rmtree|unlink\w*|post|put|urlopen|fetch|apply_patch|home\w*|rm(?:Sync)?|(?:os|shutil)\.(?:remove|move|rename)"
    r"|(?:requests|httpx|axios|https?)\.(?:get|request)|urlretrieve|makedirs|mkdir\w*|to_(?:csv|parquet)"
    r"|(?:delete|terminate|drop|attach|put|push_to)_\w+)\s*\("
)
_SHELL_LINE = Regex(r"(?m)^[ \t]*(?:\w+ = )?! ?([a-z./~].*)")
_INSTALLING_MAGIC = Regex(r"(?m)^[ \t]*%((?:pip|conda|mamba|uv) .*)")
_SHELL_CELL = Regex(r"\A\s*%%(?:script )?(?:ba|z)?sh\b.*((?s:.*))")
_INTERPOLATION_BY_IS_FSTRING = {True: re.compile(rb"\{([^{}]*)\}"), False: re.compile(rb"\$\{([^{}]*)\}")}


def _compile_token_pattern(comment: str) -> re.Pattern[bytes]:
    triple_quoted = "|".join(
        rf"{quote * 3}[^{quote}\\]*(?:(?:\\.|{quote}(?!{quote * 2}))[^{quote}\\]*)*(?:{quote * 3})?" for quote in "\"'"
    )
    single_quoted = "|".join(rf"{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*)*{quote}?" for quote in "\"'")
    string = rf"[bfruBFRU]{{0,2}}(?:{triple_quoted}|{single_quoted})|`[^`\\]*(?:\\.[^`\\]*)*`?"
    skipped = r"""[ \t\r]*(?:(?<=[,{])"?\w{1,40}"?: ?\d{1,9},?|(?:const|await) )*"""  # Options such as timeouts.
    token = rf"{skipped} *(?:({string})|([\w$]+(?:\.[\w$]+)*)|({comment})|(=>|[=!<>+]=+|.|\Z))"
    return re.compile(token.encode(), re.DOTALL)


# The generic pattern recognizes no comments, because `#` or `//` may be an operator in an unknown language.
_TOKEN_PATTERNS = {
    Language.PYTHON: _compile_token_pattern(r"#[^\n]*"),
    Language.JAVASCRIPT: _compile_token_pattern(r"//[^\n]*"),
}
_GENERIC_TOKEN_PATTERN = _compile_token_pattern("(?!)")


def has_action_call(code: bytes) -> bool:
    return _ACTION_CALL.is_found_in(code)


def analyze_code(analysis: CallAnalysis, source_text: SourceText, scope: Scope, stdin: Value | None) -> Value | None:
    if stdin:
        stdin.set_usage(ACTION)
    evaluator, text = _CodeEvaluator(analysis, source_text, scope.create_child()), source_text.text
    if not source_text.file:
        if source_text.language in (Language.PYTHON, Language.CODE):
            _analyze_shell_escapes(analysis, source_text, scope)
        evaluator.reserved_steps = analysis.budget.remaining_steps * line_selection.FALLBACK_BUDGET_SHARE
        evaluator.evaluate_range(0, len(text), is_single_statement=False)
    if source_text.file or evaluator.is_exhausted:
        evaluator.reserved_steps = 0
        evaluator.is_exhausted = False
        source_text.is_parsed = False
        for start in _find_statement_starts(
            text, evaluator, _RELEVANT_FILE_STATEMENT if source_text.file else _RELEVANT_SCRIPT_STATEMENT
        ):
            evaluator.evaluate_range(start, len(text), is_single_statement=True)
    return analysis.join_values(evaluator.printed_values)


def _analyze_shell_escapes(analysis: CallAnalysis, source_text: SourceText, scope: Scope) -> None:
    """Evaluates IPython's `!command` lines outside triple-quoted strings, and its `%%bash` cells."""
    text, position, quote_count = source_text.text, 0, 0
    for start, end in chain(
        _SHELL_CELL.find_all(text, 1), _SHELL_LINE.find_all(text, 1), _INSTALLING_MAGIC.find_all(text, 1)
    ):
        if not analysis.budget.spend(_STEPS_PER_TOKEN):
            return
        quote_count += text.count(b'"""', position, start) + text.count(b"'''", position, start)
        position = start
        if quote_count % 2 == 0:
            command = text[start:end]
            source_text.is_parsed &= b"{" not in command and b"$" not in command  # These may name Python's variables.
            analysis.analyze_text(Language.SHELL, Value(source_text, start, end, command), scope.create_child())


def _find_statement_starts(text: bytes, evaluator: "_CodeEvaluator", relevant_statement: Regex) -> Iterator[int]:
    """Yields the start offset of each line that may perform an action or assigns a literal to a variable."""
    while not evaluator.is_exhausted and (span := relevant_statement.find(text, evaluator.position)):
        yield max(text.rfind(b"\n", evaluator.position, span[0]) + 1, evaluator.position)
        evaluator.position = max(evaluator.position, span[1])


_RELEVANT_SCRIPT_STATEMENT = Regex(
    rf"""{_ACTION_CALL.pattern}|\btools\.|\bchdir\(|\w ?= ?(?:[\[({{]\s*)?[fr]?["'`]|= ?(?:Path|os\.path)\b"""
)
_RELEVANT_FILE_STATEMENT = Regex(
    rf"""{_ACTION_CALL.pattern}|\w ?= ?(?:[\[(]?[fr]?["'`](?:[~/.]|\*\*\* )|(?:os\.)?[Pp]ath[.(])"""
)


class _CodeEvaluator:
    def __init__(self, analysis: CallAnalysis, source_text: SourceText, scope: Scope) -> None:
        self._analysis = analysis
        self._source_text = source_text
        self._scope = scope
        self._match_token = _TOKEN_PATTERNS.get(source_text.language or Language.CODE, _GENERIC_TOKEN_PATTERN).match
        self._variables: dict[bytes, ExpressionValue] = {}
        self._receiver: ExpressionValue | None = None  # The object whose members are passed to the current callback.
        self._end = self._depth = self._token_kind = self._token_start = self._previous_token_end = 0
        self._token = b""
        self.position = 0
        self.is_exhausted = False
        self.reserved_steps: float = 0  # Evaluation stops when the remaining budget falls below this.
        self.printed_values: list[Value] = []

    def evaluate_range(self, start: int, end: int, *, is_single_statement: bool) -> None:
        self.position, self._end = start, end
        self._advance_token()
        self._parse_members(b"\n" if is_single_statement else b"")

    def _advance_token(self) -> None:
        self._previous_token_end, budget = self.position, self._analysis.budget
        while True:
            if (
                self._depth > MAX_DEPTH
                or budget.remaining_steps < self.reserved_steps
                or not budget.spend(_STEPS_PER_TOKEN)
            ):
                budget.mark_exhausted()
                self.is_exhausted = True
                self._source_text.is_parsed = False
                self._token, self._token_kind = b"", _PUNCTUATION
                self._end = self.position
                return
            token = self._match_token(self._source_text.text, self.position, self._end)
            assert token and token.lastindex  # The pattern matches any byte, and the end of the text.
            self._token_kind, self.position = token.lastindex, token.end()
            if self._token_kind != _COMMENT:
                self._token, self._token_start = token[self._token_kind], token.start(self._token_kind)
                return

    def _parse_members(self, closer: bytes) -> list[tuple[bytes, ExpressionValue]]:
        """Parses statements, arguments or a literal's members up to `closer`. Returns each with its key, if any."""
        self._depth += 1
        members: list[tuple[bytes, ExpressionValue]] = []
        key, is_alias = b"", False
        while self._token and self._token != closer:
            if self._token in _EXPRESSION_TERMINATORS or self._token in _IGNORED_KEYWORDS:
                is_alias = self._token == b"as" or (is_alias and self._token in _IGNORED_KEYWORDS)
                self._advance_token()
                continue
            if is_alias and members:
                self._variables[self._token] = members[-1][1]
            expression, is_alias = self._parse_expression(), False
            if self._token in (b"=", b":") and not key:
                key = expression.name or expression.texts[0]
                is_assigned = self._token == b"=" and closer != b")"
                self._advance_token()
                if is_assigned and self._token not in _EXPRESSION_TERMINATORS:
                    self._variables[key], key = self._parse_expression(), b""
            elif self._token == b"=>" and self._receiver:
                self._variables[expression.name] = self._receiver.merge_members()
            else:
                members.append((key or (expression.name if closer == b"}" else b""), expression))
                key = b""
        self._depth -= 1
        return members

    def _parse_expression(self) -> ExpressionValue:
        left = self._parse_operand()
        while self._token not in _EXPRESSION_TERMINATORS:
            operator = b"+" if self._token_kind == _STRING and left.texts[0] != UNKNOWN else self._token
            if operator in (b"in", b"of") and left.name:
                self._advance_token()
                self._variables[left.name] = self._parse_expression().merge_members()
                return left
            if self._token_kind != _STRING:
                self._advance_token()
            while self._token == b"\n" and operator == b"+":
                self._advance_token()
            if self._token not in _EXPRESSION_TERMINATORS:
                left = self._apply_operator(left, operator, self._parse_operand())
        return left

    def _apply_operator(self, left: ExpressionValue, operator: bytes, right: ExpressionValue) -> ExpressionValue:
        if operator == b"+" and left.members and right.members:
            return self._create_expression(left, [UNKNOWN], [left, right], members=[*left.members, *right.members])
        if operator == b"in":
            left.value.set_usage(MENTION)
            return self._create_expression(left, [UNKNOWN], [right])
        if operator in (b"||", b"|", b"?", b"or"):
            return self._create_expression(left, [*left.texts, *right.texts], [left, right])
        if operator not in (b"+", b"/", b"%") or not self._spend_on_product(left.texts, right.texts):
            return self._create_expression(left, [UNKNOWN], [left, right])
        pairs = product(left.texts, right.texts)
        if operator == b"%":
            texts = [left_text.replace(b"%s", right_text, 1) for left_text, right_text in pairs]
        elif operator == b"+":
            texts = [left_text + right_text for left_text, right_text in pairs]
        else:
            texts = [library_functions.join_path(left_text, right_text) for left_text, right_text in pairs]
        return self._create_expression(left, texts, [left, right])

    def _spend_on_product(self, left: list[bytes], right: list[bytes]) -> bool:
        return self._analysis.budget.spend(len(left) * len(right) * (1 + (len(left[0]) + len(right[0])) / 200))

    def _create_expression(
        self,
        first: ExpressionValue,
        texts: list[bytes],
        parts: list[ExpressionValue],
        members: list[tuple[bytes, ExpressionValue]] | None = None,
    ) -> ExpressionValue:
        location = Value(self._source_text, first.value.start, self._previous_token_end, b"")
        return ExpressionValue(
            self._analysis.assemble_value(location, (), [part.value for part in parts]), texts, members=members or []
        )

    def _parse_operand(self) -> ExpressionValue:
        while self._token in _IGNORED_KEYWORDS:
            self._advance_token()
        token, kind, start = self._token, self._token_kind, self._token_start
        location = Value(self._source_text, start, self.position, UNKNOWN)
        if token in _EXPRESSION_TERMINATORS:
            return ExpressionValue(location, [UNKNOWN])
        if kind == _STRING:
            expression = self._parse_string(token, location)
            self._advance_token()
        elif token in _CLOSERS:
            members = self._parse_bracketed()
            is_parenthesized = token == b"(" and len(members) == 1
            if is_parenthesized:
                expression = members[0][1]
            else:
                expression = self._create_expression(
                    ExpressionValue(location, []), [UNKNOWN], [member for _, member in members], members
                )
        else:
            self._advance_token()
            expression = self._resolve_name(token, location) if kind == _NAME else ExpressionValue(location, [UNKNOWN])
        return self._parse_postfix(expression)

    def _parse_bracketed(self) -> list[tuple[bytes, ExpressionValue]]:
        closer = _CLOSERS[self._token]
        self._advance_token()
        members = self._parse_members(closer)
        self._advance_token()
        return members

    def _resolve_name(self, name: bytes, location: Value) -> ExpressionValue:
        """Resolves `name`, which may be a variable or a dotted name that starts with one."""
        if variable := self._variables.get(name):
            value = Value(
                self._source_text,
                location.start,
                location.end,
                UNKNOWN,
                variable.value.tracked_ranges,
                variable.value.origins,
            )
            return ExpressionValue(value, variable.texts, name, variable.members, variable.opened_resource)
        if b"." in name and (head := name.partition(b".")[0]) in self._variables:
            owner = self._resolve_name(head, location)
            return ExpressionValue(owner.value, [UNKNOWN], name, owner=owner)
        if b"env" in name:
            return library_functions.evaluate_environment_name(self._analysis, name, location, self._scope, self._token)
        return ExpressionValue(location, [name if name.isdigit() or name in _BOOLEANS else UNKNOWN], name)

    def _parse_postfix(self, expression: ExpressionValue) -> ExpressionValue:
        while True:
            if self._token == b"(":
                outer_receiver, self._receiver = self._receiver, expression.owner
                members = self._parse_bracketed()
                self._receiver = outer_receiver
                location = Value(self._source_text, expression.value.start, self._previous_token_end, UNKNOWN)
                expression = library_functions.evaluate_call(
                    FunctionCall(self._analysis, self._scope, location, expression, members, self.printed_values)
                )
            elif self._token == b"[" and self._token_start == self._previous_token_end:
                keys = [key for _, key in self._parse_bracketed()]
                for key in keys:
                    key.value.set_usage(ACTION)
                variable_text = (
                    library_functions.resolve_environment_variable(expression.name, keys[0].texts[0], self._scope)
                    if keys
                    else None
                )
                expression = self._create_expression(
                    expression, [variable_text] if variable_text else expression.merge_members().texts, [expression]
                )
            elif self._token == b".":
                self._advance_token()
                if self._token_kind != _NAME:
                    return expression
                expression = ExpressionValue(expression.value, [UNKNOWN], b"." + self._token, owner=expression)
                self._advance_token()
            else:
                return expression

    def _parse_string(self, token: bytes, location: Value) -> ExpressionValue:
        quoted = token.lstrip(b"bfruBFRU")
        prefix = token[: len(token) - len(quoted)].lower()
        quote_length = 3 if quoted[:3] in (b'"""', b"'''") else 1
        body = quoted[quote_length:].removesuffix(quoted[:quote_length])
        decode = (lambda text: text) if b"r" in prefix else unescape
        expression = ExpressionValue(location.with_tracked_range(), [b""])
        if b"{" not in body or not (b"f" in prefix or quoted[:1] == b"`"):
            expression.texts = [decode(body)]
            return expression
        offset, consumed = location.start + len(prefix) + quote_length, 0
        varying_name = None  # A loop variable has the same value in all interpolations of one string.
        for interpolation in _INTERPOLATION_BY_IS_FSTRING[b"f" in prefix].finditer(body):
            interpolated = self._parse_interpolation(offset + interpolation.start(1), offset + interpolation.end(1))
            literal, consumed = decode(body[consumed : interpolation.start()]), interpolation.end()
            if not self._spend_on_product(expression.texts, interpolated.texts):
                break
            is_repeated = interpolated.name == varying_name and len(interpolated.texts) == len(expression.texts)
            pairs = (
                zip(expression.texts, interpolated.texts, strict=True)
                if is_repeated
                else product(expression.texts, interpolated.texts)
            )
            texts = [head + literal + value for head, value in pairs]
            varying_name = interpolated.name if interpolated.name and len(interpolated.texts) > 1 else varying_name
            expression = ExpressionValue(
                self._analysis.assemble_value(location, (), [expression.value, interpolated.value]), texts
            )
        expression.texts = [text + decode(body[consumed:]) for text in expression.texts]
        return expression

    def _parse_interpolation(self, start: int, end: int) -> ExpressionValue:
        """Parses an expression inside a string. It is an action, because it runs however the string is used."""
        self._source_text.tracked_ranges.append(TrackedRange(self._source_text, start, end, ACTION))
        outer_range = self.position, self._end
        self.position, self._end = start, end
        self._depth += 1
        self._advance_token()
        interpolated = self._parse_expression()
        self.position, self._end = outer_range
        self._depth -= 1
        return interpolated
