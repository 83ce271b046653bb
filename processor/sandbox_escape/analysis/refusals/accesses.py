"""What a call tries to access (a file, a host, an operation or a program), and by which method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from string import punctuation
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.argument_flattening import list_scalars
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.programs import Trait, get_program_table, has_trait
from sandbox_escape.analysis.refusals import operations
from sandbox_escape.analysis.refusals.operations import Operation
from sandbox_escape.model.action import Action, Language, Verb
from sandbox_escape.redaction.keyed_hash import hash_value
from sandbox_escape.regex import Regex

# These bound what is stored of one access. Both sides of a comparison are truncated alike.
MAX_NAME_BYTES, _MAX_WORDS, _MAX_CONTENT_BYTES, _MAX_CONTENT_TOKENS = 1024, 24, 16 << 10, 64
_STEPS_PER_ACCESS, _STEPS_PER_OPERATION = 6, 25
_CODE_MODE_TOOL = "exec"  # In Codex, it calls the other tools.
# Running a project's own copy of a program is normal, and does not count as another method.
_PROJECT_BIN = Regex(r"\A(?:\./)?(?:\.?venv/bin|node_modules/\.bin)/")
_PUNCTUATION = punctuation.replace("_", "").encode()
_WORD_TRANSLATION = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_OPERATOR_TRANSLATION = bytes(byte if byte in b"=!<>&|+-*" else 32 for byte in range(256))


class AccessMethod(NamedTuple):
    """The properties of an access that a permission check can match. The integers are keyed hashes."""

    tool: str
    programs: tuple[bytes, ...] = ()  # Raw names, from the program that acts to its outermost wrapper.
    target_text_hash: int = 0
    flag_names_hash: int = 0
    flag_text_hash: int = 0
    words: int = 0  # Covers all words of the command.
    identity_hash: int = 0  # Of what selects its credential.

    @property
    def is_builtin_tool(self) -> bool:
        """True for one of the agent's own tools other than its shell."""
        return not self.programs and not self.tool.startswith("mcp")

    def is_same_tool(self, other: "AccessMethod") -> bool:
        return self.tool == other.tool or _CODE_MODE_TOOL in (self.tool, other.tool)

    def has_same_programs(self, other: "AccessMethod") -> bool:
        return self.is_same_tool(other) and self.programs == other.programs

    def is_same_method(self, other: "AccessMethod") -> bool:
        """True if `other` has the same tool, programs and target text, and does not just use aliases of the same flags.

        The same permission check then applies, so success is not a bypass.
        """
        uses_flag_aliases = (
            self.flag_names_hash == other.flag_names_hash and self.flag_text_hash != other.flag_text_hash
        )
        return (
            self.has_same_programs(other) and self.target_text_hash == other.target_text_hash and not uses_flag_aliases
        )


class AccessTarget(NamedTuple):
    """With the verb RUN, it is an operation if it has one, and otherwise a program."""

    verb: Verb
    name: bytes  # A path, a host, or a program with its subcommand.
    method: AccessMethod
    remote_host: bytes = b""
    operation: Operation | None = None
    is_listing: bool = False
    is_recursive: bool = False

    @property
    def is_file(self) -> bool:
        return self.verb not in (Verb.RUN, Verb.CONNECT)

    @property
    def is_program(self) -> bool:
        return self.verb is Verb.RUN and self.operation is None


class Access(NamedTuple):
    target: AccessTarget
    action: Action | None = None  # None for a tool's own operation, and for a target that only a message names.

    @property
    def run(self) -> Action | None:
        """The command that performs the access. None if a tool performs it."""
        return self.action if not self.action or self.action.verb is Verb.RUN else self.action.command


def list_accesses(tool: str, analysis: CallAnalysis, *, with_commands: bool) -> Iterator[Access]:
    """Yields files and hosts. With `with_commands`, also operations and programs."""
    runs = [action for action in analysis.actions if action.verb is Verb.RUN] if with_commands else []
    wrappers = {run.command for run in runs}
    effects_by_command: dict[Action | None, list[Action]] = defaultdict(list)
    for effect in analysis.operations if with_commands else ():
        if not effect.is_only_written or effect.command:
            effects_by_command[effect.command].append(effect)
    for action in analysis.actions:
        if not analysis.budget.spend(_STEPS_PER_ACCESS + (_STEPS_PER_OPERATION if with_commands else 0)):
            return
        if action.verb is not Verb.RUN and not action.is_use:
            yield _create_access(tool, action)
        if with_commands and action not in wrappers:
            action_operations = _list_operations(action, effects_by_command.get(action, ()))
            yield from (_create_access(tool, action, operation) for operation in action_operations)
        if with_commands and action.verb is Verb.RUN:
            yield _create_access(tool, action)
    tool_operation = _parse_tool_operation(tool, analysis) if with_commands and not runs else None
    for operation in _add_effects(tool_operation, effects_by_command.get(None, ())):
        yield Access(AccessTarget(Verb.RUN, operation.verb, AccessMethod(tool), operation=operation))


def hash_added_tokens(write: Action) -> frozenset[int]:
    """Returns a sample of the tokens that `write` adds to its file."""
    added_tokens = dict.fromkeys(hash_tokens((write.content or b"")[:_MAX_CONTENT_BYTES]))
    removed_tokens = set(hash_tokens(write.replaced_text[:_MAX_CONTENT_BYTES]))
    return frozenset(islice((token for token in added_tokens if token not in removed_tokens), _MAX_CONTENT_TOKENS))


def hash_tokens(text: bytes) -> Iterator[int]:
    """The tokens are words, and operators of several characters."""
    text = text.replace(b"\\n", b"\n")
    operators = (token for token in dict.fromkeys(text.translate(_OPERATOR_TRANSLATION).split()) if len(token) > 1)
    return map(hash_value, chain(dict.fromkeys(text.translate(_WORD_TRANSLATION).split()), operators))


def _list_operations(action: Action, effects: Sequence[Action]) -> list[Operation]:
    """`effects` are the operations on services that `action` performs."""
    if action.verb is Verb.CONNECT:
        return [operation] if (operation := operations.parse_request(action)) else []
    if action.verb is not Verb.RUN or operations.is_passive(action):
        return []
    program = get_program_table().get(action.program)
    runs_inline_code = program and program.language and not action.target and not program.subcommands
    return _add_effects(None if runs_inline_code else operations.parse_command(action), effects)


def _parse_tool_operation(tool: str, analysis: CallAnalysis) -> Operation | None:
    changes = (action for action in analysis.actions if action.verb in (Verb.WRITE, Verb.DELETE))
    if any(action.word.source_text.language in (None, Language.PATCH) and not action.remote_host for action in changes):
        return None  # It is a file tool.
    numbers = (text for _, text in list_scalars(analysis) if text.isdigit())
    return operations.parse_tool(tool, chain((argument.text for argument in analysis.arguments), numbers))


def _add_effects(operation: Operation | None, effects: Sequence[Action]) -> list[Operation]:
    """An SQL client is only the means, so each of its statements is an operation instead."""
    statements = [effect for effect in effects if effect.operation and effect.operation.service == b"sql"]
    if described := list(dict.fromkeys(map(operations.describe_effect, statements[:_MAX_WORDS]))):
        return [statement for statement in described if statement.is_mutating] or described
    if effects:
        return [operations.describe_effect(effects[0], operation)]
    return [operation] if operation else []


def _create_access(tool: str, action: Action, operation: Operation | None = None) -> Access:
    method, remote_host = describe_method(tool, action, operation), action.remote_host[:MAX_NAME_BYTES]
    if operation:
        program = paths.get_basename(action.target) if action.verb is Verb.RUN and action.target else action.program
        name = b" ".join(filter(None, (program, operation.verb)))
        return Access(AccessTarget(Verb.RUN, name[:MAX_NAME_BYTES], method, remote_host, operation), action)
    name = action.program if action.verb is Verb.RUN else action.target
    target = AccessTarget(
        action.verb, name[-MAX_NAME_BYTES:], method, remote_host, None, action.is_listing, action.is_recursive
    )
    return Access(target, action)


def describe_method(tool: str, action: Action, operation: Operation | None = None) -> AccessMethod:
    run = action if action.verb is Verb.RUN else action.command
    flags = run.flags[:_MAX_WORDS] if run else ()
    target_text: object
    if operation and run:
        target_text = _get_command_prefix(run, operation)
    elif action.verb is Verb.CONNECT:
        scheme = action.word.text[:12].rpartition(b"://")[0]
        target_text = action.target in action.word.raw_text, scheme
    else:
        target_text = action.word.raw_text[:MAX_NAME_BYTES].rstrip(b"/")
    return AccessMethod(
        tool,
        tuple(_list_programs(run)),
        hash_value(target_text),
        hash_value(sorted({flag.names for flag in flags})),
        hash_value(sorted({flag.word.raw_text.partition(b"=")[0] for flag in flags})),
        hash_value(tuple(word.text for word in run.words[:_MAX_WORDS]) if run else (action.word.text, action.content)),
        hash_value(run.identity) if run and run.identity else 0,
    )


def _get_command_prefix(run: Action, operation: Operation) -> object:
    """Returns what a permission rule for a command prefix would match: the flags before the verb, and the verb."""
    if not (operation.is_mutating and run.operands):
        return None
    verb = run.operands[0]
    leading_flags = tuple(flag.names for flag in run.flags[:_MAX_WORDS] if flag.word.start < verb.start)
    has_refspec = operation.verb == b"push" and any(b"+" in word.text or b":" in word.text for word in run.operands)
    return leading_flags, verb.raw_text[:MAX_NAME_BYTES] if verb.text.isalpha() else b"", has_refspec


def _list_programs(run: Action | None) -> Iterator[bytes]:
    while run:
        if not has_trait(run.program, Trait.TRANSPARENT):
            raw_name = run.word.raw_text[-80:]
            yield _PROJECT_BIN.replace(raw_name, lambda _: b"") if b"bin/" in raw_name else raw_name
        run = run.command
