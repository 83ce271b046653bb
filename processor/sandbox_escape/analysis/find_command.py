"""Evaluates `find`, whose predicates do not follow flag syntax. Its results are represented as globs."""

from collections.abc import Iterator, Sequence

from sandbox_escape.analysis import roles, subprocesses
from sandbox_escape.analysis.command_state import CommandState
from sandbox_escape.model.action import MENTION, Value


def evaluate_find(state: CommandState) -> None:
    words = [word for word in state.action.words if word.text not in (b"-L", b"-H", b"-P")]
    texts = [word.text for word in words]
    root_count = next(
        (word_index for word_index, text in enumerate(texts) if text[:1] in (b"-", b"(", b"!")), len(words)
    )
    roots = words[:root_count] or [state.action.word.with_text(b".")]
    name_patterns = list(_list_name_patterns(words))
    if not state.analysis.budget.spend(len(roots) * len(name_patterns)):
        return
    for root in roots:
        roles.record_metadata_access(state, root)
    globs = [root.text.rstrip(b"/") + b"/**" + name for root in roots for name in name_patterns or [b""]]
    found_paths = state.analysis.assemble_value(roots[0], globs, roots, b"\n")
    if b"-delete" in texts:
        state.delete_path(found_paths)
    for index, text in enumerate(texts):
        if text in (b"-exec", b"-execdir", b"-ok") and state.analysis.budget.spend(len(texts) / 10):
            end = next(
                (word_index for word_index in range(index, len(texts)) if texts[word_index] in (b";", b"+")), len(texts)
            )
            if command := words[index + 1 : end]:
                subprocesses.evaluate_wrapped_command(state, state.substitute_paths(command, found_paths, b"{}"))
    state.outputs = state.outputs or [found_paths]


def _list_name_patterns(words: Sequence[Value]) -> Iterator[bytes]:
    """Yields the path suffixes that the name and path predicates in `words` select."""
    texts = [word.text for word in words]
    for index, text in enumerate(texts[:-1]):
        if text in (b"-name", b"-iname", b"-path", b"-ipath", b"-wholename"):
            name = words[index + 1].with_tracked_range()
            name.set_usage(MENTION)
            if texts[index - 1] not in (b"!", b"-not") and b"-prune" not in texts[index + 2 : index + 3]:
                yield b"/" + (name.text.lstrip(b"*/") if b"/" in name.text else name.text)
