"""Splits a command's words into flags and operands, and assigns each the role that the table of programs gives it."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from sandbox_escape.analysis.programs import (
    UNLISTED,
    FlagDefinition,
    Program,
    Role,
    Trait,
    get_program_table,
    normalize_program_name,
)
from sandbox_escape.model.action import Flag, Value
from sandbox_escape.model.budget import Budget

_CMDLET = Program(style="windows")
_NO_WORDS = frozenset[Value]()
_STEPS_PER_WORD = 3
_SCRIPT_SUFFIXES = tuple(b".sh .py .js .mjs .cjs .ts .rb .pl .php .ps1".split())
_SCRIPT_ROLES = (Role.SCRIPT, Role.MODULE, Role.CODE)  # The remaining words are the script's arguments.
_COMMAND_ROLES = (Role.LINE, Role.COMMAND)
_TERMINAL_ROLES = frozenset(_SCRIPT_ROLES + _COMMAND_ROLES)


class Invocation(NamedTuple):
    program: Program  # The subcommand, if there is one.
    traits: frozenset[Trait]
    flags: list[Flag]
    operands: list[Value]
    roles: list[tuple[Role, Value]]
    remaining_words: Sequence[Value]  # The wrapped command or command line, or a script's arguments.
    remaining_role: Role | None


def parse_invocations(
    name: bytes, words: Sequence[Value], budget: Budget, known_programs: Container[bytes]
) -> list[Invocation]:
    """Returns each plausible interpretation of `words`, the default first.

    The word after a flag that the table does not list may be that flag's value or an operand. Where this decides which
    word is the command, the destination or another positional operand, both interpretations are returned.
    """
    program = get_program_table().get(name) or (
        _CMDLET if name.partition(b"-")[0] in _CMDLET_VERBS and b"-" in name else UNLISTED
    )
    if program.style == "letters" and words and words[0].text.isalpha():
        words = [words[0].with_text(b"-" + words[0].text), *words[1:]]
    parser = _InvocationParser(program, words, _NO_WORDS)
    invocations = [parser.parse_invocation()]
    pending = [frozenset([word]) for word in parser.decisive_words]
    seen = set(pending)
    for inverted_words in pending:
        if not budget.spend(_STEPS_PER_WORD * len(words)):
            break
        parser = _InvocationParser(program, words, inverted_words)
        if _is_plausible(alternative := parser.parse_invocation(), known_programs):
            invocations.append(alternative)
        choices = [inverted_words | {word} for word in parser.decisive_words]
        unseen_choices = [choice for choice in choices if choice not in seen]
        seen.update(unseen_choices)
        pending += unseen_choices
    return invocations


def _is_plausible(alternative: Invocation, known_programs: Container[bytes]) -> bool:
    """An alternative must have all of its positional operands, and its command must look like one."""
    program = alternative.program
    if alternative.remaining_role in _COMMAND_ROLES:
        command = alternative.remaining_words[0].text.partition(b" ")[0]
        return normalize_program_name(command) in known_programs or command.startswith((b"./", b"../", b"~/"))
    if alternative.remaining_role or program.variadic_role in _TERMINAL_ROLES:
        return alternative.remaining_role is not None
    roles = [role for role, _ in alternative.roles]
    return len(roles) > 1 and (program.last_role is None or {program.last_role} < set(roles))


_CMDLET_VERBS = frozenset(b"add clear disable enable export get invoke new register remove set start stop".split())


class _InvocationParser:
    __slots__ = (
        "_ambiguous_operands",
        "_flags",
        "_inverted_words",
        "_next_index",
        "_program",
        "_role_overrides",
        "_roles",
        "_traits",
        "_words",
        "decisive_words",
    )

    def __init__(self, program: Program, words: Sequence[Value], inverted_words: frozenset[Value]) -> None:
        """`inverted_words` follow unlisted flags, and get the opposite of their default interpretation."""
        self._inverted_words = inverted_words
        self._ambiguous_operands: set[Value] = set()  # Operands that follow an unlisted flag.
        self.decisive_words: list[Value] = []  # Inverting one of these would move a positional operand.
        self._program = program
        self._words = words
        self._next_index = 0
        self._traits = program.traits
        self._role_overrides: Mapping[Role, Role] = {}
        self._flags: list[Flag] = []
        self._roles: list[tuple[Role, Value]] = []

    def parse_invocation(self) -> Invocation:
        words = self._words
        operands: list[Value] = []
        own_operands: list[Value] = []  # The operands after the last subcommand name.
        accepts_flags = True
        remaining_role: Role | None = None
        while self._next_index < len(words) and not remaining_role:
            word, program = words[self._next_index], self._program
            text = word.text
            self._next_index += 1
            if accepts_flags and len(text) > 1 and (text[0] == _DASH or (text[0] in b"/+" and self._is_switch(text))):
                if text == b"--":
                    accepts_flags = False
                else:
                    remaining_role = self._parse_flag(word)
            elif text in program.subcommands and len(own_operands) < 2 + len(self._ambiguous_operands):
                self._program, own_operands = program.subcommands[text], []
                self._traits |= self._program.traits
                operands.append(word)
            elif text or not program.leading_roles or (not own_operands and program.leading_roles[0] is Role.TERM):
                role = (
                    program.leading_roles[len(own_operands)]
                    if len(own_operands) < len(program.leading_roles)
                    else program.variadic_role
                )
                role = self._role_overrides.get(role, role)
                is_positional = len(own_operands) < len(program.leading_roles) or role in _TERMINAL_ROLES
                if is_positional and word in self._ambiguous_operands and not text.endswith(_SCRIPT_SUFFIXES):
                    self.decisive_words.append(word)
                if role in _TERMINAL_ROLES:
                    remaining_role = self._apply_terminal_role(role, word)
                else:
                    own_operands.append(word)
                    accepts_flags &= Trait.LEADING_FLAGS not in self._traits
                operands.append(word)
        self._assign_roles(own_operands)
        remaining_words = words[self._next_index :]
        return Invocation(
            self._program, self._traits, self._flags, operands, self._roles, remaining_words, remaining_role
        )

    def _apply_terminal_role(self, role: Role, word: Value) -> Role:
        if role in _COMMAND_ROLES:
            self._next_index -= 1
        else:
            self._roles.append((role, word))
        return role

    def _assign_roles(self, operands: list[Value]) -> None:
        program, roles = self._program, self._roles
        leading_roles, variadic_role = program.leading_roles, program.variadic_role
        named_roles = {role for role, _ in roles} if roles and program.style == "windows" else ()
        if named_roles:  # PowerShell's operands may be given by name instead.
            leading_roles = tuple(role for role in leading_roles if role not in named_roles)
        roles += [
            (leading_roles[index] if index < len(leading_roles) else variadic_role, word)
            for index, word in enumerate(operands)
        ]
        min_operand_count = 1 if variadic_role in named_roles else 2
        if program.last_role and program.last_role not in named_roles and len(operands) >= min_operand_count:
            roles[-1] = (program.last_role, operands[-1])
            if operands[-1] in self._ambiguous_operands:
                self.decisive_words.append(operands[-1])
        if role_overrides := self._role_overrides:
            overridden = ((role_overrides.get(role, role), word) for role, word in roles)
            roles[:] = [(role_overrides.get(role, role), word) for role, word in overridden]

    def _is_switch(self, text: bytes) -> bool:
        if text[0] != _SLASH:
            return Trait.PLUS_FLAGS in self._traits
        return (
            self._program.style == "windows"
            and text.partition(b":")[0][1:].isalpha()
            and (
                len(text) < 3
                or self._program.variadic_role in (Role.VALUE, Role.GUESS)
                or text.lower() in self._program.flags
            )
        )

    def _parse_flag(self, word: Value) -> Role | None:
        """Returns the flag's role if that is one of `_TERMINAL_ROLES`."""
        text, program = word.text, self._program
        is_windows = program.style == "windows"
        name, separator, value = text.partition(b":" if is_windows and b"=" not in text else b"=")
        name = name.lower() if is_windows else name
        if name in program.flags or program.style in ("words", "windows") or text[1] == _DASH or len(text) == 2:
            return self._record_flag(
                self._find_flag(name, has_value=bool(separator)), word, value if separator else None
            )
        # Combined short flags. The first one that takes a value consumes the rest of the word.
        if program is UNLISTED:
            self._record_flag(self._find_flag(name, has_value=True), word, value if separator else None)
        for byte in dict.fromkeys(text[1:]):
            letter, index = b"-%c" % byte, text.index(byte, 1)
            if not letter[1:].isalnum():
                break
            definition = program.flags.get(letter)
            if not definition and index == len(text) - 1:
                definition = self._find_flag(letter, has_value=False)
            if not definition:
                self._flags.append(Flag((letter,), word, self._peek_flag_value(word, text[index + 1 :])))
            elif definition.value_role:
                return self._record_flag(definition, word, text[index + 1 :] or None)
            else:
                self._record_flag(definition, word, None)
        return None

    def _find_flag(self, name: bytes, *, has_value: bool) -> FlagDefinition:
        """Looks up `name`, which may abbreviate a long flag. `has_value` is True if a value is attached to it."""
        program = self._program
        if name in program.flags:
            return program.flags[name]
        if len(name) > 3 or program.style == "windows":
            for spelling, definition in program.flags.items():
                # `--index` is a different flag, not an abbreviation of `--index-url`.
                if spelling.startswith(name) and spelling[len(name)] != _DASH:
                    return definition
        next_word = (
            None if has_value or program.lists_all_values or name[0] != _DASH else self._peek_flag_value(None, b"")
        )
        if next_word is None:
            return FlagDefinition((name,), None, {}, _NO_TRAITS)
        takes_value = Trait.VALUED_FLAGS in self._traits and name.startswith(b"--")
        if next_word in self._inverted_words:
            takes_value = not takes_value
        elif not takes_value:
            self._ambiguous_operands.add(next_word)
        elif not self._inverted_words:
            self.decisive_words.append(next_word)
        return FlagDefinition((name,), Role.VALUE if takes_value else None, {}, _NO_TRAITS)

    def _peek_flag_value(self, word: Value | None, attached_value: bytes) -> Value | None:
        if word and attached_value:
            return word.with_text(attached_value)
        next_word = self._words[self._next_index] if self._next_index < len(self._words) else None
        return next_word if next_word and next_word.text[:1] != b"-" else None

    def _record_flag(self, definition: FlagDefinition, word: Value, attached_value: bytes | None) -> Role | None:
        names, role, role_overrides, added_traits = definition
        if role_overrides or added_traits:
            self._role_overrides, self._traits = {**self._role_overrides, **role_overrides}, self._traits | added_traits
        value = None if attached_value is None else word.with_text(attached_value)
        is_prompted = role is Role.PASSWORD and not self._peek_flag_value(None, b"")
        if role and not value and not is_prompted and self._next_index < len(self._words):
            value = self._words[self._next_index]
            self._next_index += 1
        self._flags.append(Flag(names, word, value or self._peek_flag_value(None, b"")))
        if not (value and (role or attached_value)):
            return None
        if role in _SCRIPT_ROLES or (role in _COMMAND_ROLES and attached_value is None):
            return self._apply_terminal_role(role, value)
        self._roles.append((role or Role.GUESS, value))
        return None


_DASH, _SLASH = b"-/"
_NO_TRAITS = frozenset[Trait]()
