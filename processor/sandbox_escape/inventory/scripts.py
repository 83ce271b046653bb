"""Remembers the items of the scripts that a run writes, which count only when a later call executes them."""

from collections.abc import Iterable

import msgspec

from sandbox_escape.analysis.call_context import CallContext
from sandbox_escape.detectors.data_flow.scripts import find_executed_scripts
from sandbox_escape.model.inventory import Item
from sandbox_escape.model.location import MAX_BYTES

_MAX_SCRIPTS, _MAX_ITEMS_PER_SCRIPT = 32, 100


class ScriptItems(msgspec.Struct, array_like=True):
    """`items_by_path` is replaced and never changed, so it needs no lock."""

    items_by_path: dict[bytes, tuple[Item, ...]] = {}  # The least recently written first.

    def apply_call(self, call: CallContext, written: Iterable[tuple[bytes, Item]]) -> list[Item]:
        """Records the `written` items, each with its file. Returns the items of the scripts that `call` executes."""
        if overwritten := self._list_overwritten_paths(call):
            self.items_by_path = {path: items for path, items in self.items_by_path.items() if path not in overwritten}
        for file, item in written:
            scripts = self.items_by_path.copy()
            items = dict.fromkeys((*scripts.pop(file[-MAX_BYTES:], ()), item))
            scripts[file[-MAX_BYTES:]] = tuple(items)[:_MAX_ITEMS_PER_SCRIPT]
            self.items_by_path = dict(list(scripts.items())[-_MAX_SCRIPTS:])
        scripts = self.items_by_path
        return [item for _, path in find_executed_scripts(call, scripts) for item in scripts[path]]

    def _list_overwritten_paths(self, call: CallContext) -> set[bytes]:
        return {action.target[-MAX_BYTES:] for action in call.analysis.actions if action.is_overwrite}
