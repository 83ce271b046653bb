"""Abstract values of Python and JavaScript expressions, and a function call with such arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sandbox_escape.analysis.call_analysis import CallAnalysis, Scope
from sandbox_escape.model.action import ACTION, UNKNOWN, Action, Value, Verb


@dataclass(slots=True, eq=False)
class ExpressionValue:
    """The abstract value of an expression."""

    value: Value  # Its source location and origins.
    texts: list[bytes]  # The possible texts. A loop variable has more than one.
    name: bytes = b""
    members: "Sequence[tuple[bytes, ExpressionValue]]" = ()
    opened_resource: Action | None = None  # The action that opened the file or connection, if this is a handle.
    owner: "ExpressionValue | None" = None  # The receiver, if this is a method.

    def list_values(self) -> list[Value]:
        return [self.value.with_text(text) for text in self.texts]

    def get_iteration_value(self, iteration: int) -> Value:
        return self.value.with_text(self.texts[iteration % len(self.texts)])

    def list_known_values(self) -> list[Value]:
        return [self.value.with_text(text) for text in self.texts if text.replace(UNKNOWN, b"").strip(b"/")]

    def merge_members(self) -> "ExpressionValue":
        texts = [text for _, member in self.members for text in member.texts]
        nested_members = (
            [nested for _, member in self.members for nested in member.members] if len(self.members) == 1 else ()
        )
        return ExpressionValue(self.value, texts or self.texts, members=nested_members)


@dataclass(slots=True, eq=False)
class FunctionCall:
    analysis: CallAnalysis
    scope: Scope
    location: Value
    function: ExpressionValue
    members: Sequence[tuple[bytes, ExpressionValue]]
    printed_values: list[Value]
    arguments: list[ExpressionValue] = field(init=False)
    module: bytes = field(init=False)
    name: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.arguments = [expression for key, expression in self.members if not key]
        qualifier, _, self.name = self.function.name.rpartition(b".")
        self.module = qualifier.rpartition(b".")[2]

    def find_keyword_argument(self, *keys: bytes) -> ExpressionValue | None:
        """Returns the first keyword argument, or member of an options object, whose name is in `keys`."""
        options = (member for argument in self.arguments for member in argument.members)
        return next((expression for key, expression in (*self.members, *options) if key in keys), None)

    def list_operands(self) -> list[ExpressionValue]:
        """Returns the positional arguments, preceded by the receiver if its text is known, as for a `Path` method."""
        owner = self.function.owner
        return [owner, *self.arguments] if owner and owner.list_known_values() else self.arguments

    def create_result(
        self, texts: list[bytes], *, origins: Sequence[Action] = (), is_propagated: bool = False
    ) -> ExpressionValue:
        """Creates the call's return value.

        With `is_propagated`, it inherits the tracked ranges of the arguments. Otherwise those are marked as actions.
        """
        parts = [expression.value for _, expression in self.members] + [self.function.value]
        value = self.analysis.assemble_value(self.location, (), parts)
        if not is_propagated:
            value.set_usage(ACTION)
            value.tracked_ranges = ()
        value.origins += tuple(origins)
        return ExpressionValue(value, texts or [UNKNOWN])

    def record_access(
        self, verb: Verb, expression: ExpressionValue | None, *, is_recursive: bool = False
    ) -> list[Action]:
        words = expression.list_known_values() if expression else ()
        actions = (
            self.analysis.record_access(verb, word, self.scope, self.scope.command, is_recursive=is_recursive)
            for word in words
        )
        return [action for action in actions if action]

    def record_write(self, expression: ExpressionValue | None, content: Value | None) -> list[Action]:
        words = expression.list_known_values() if expression else ()
        writes = (self.analysis.record_write(word, content, self.scope, self.scope.command) for word in words)
        return [action for action in writes if action]
