"""Inspects the strings that an object keeps in memory."""

import gc
from types import FunctionType, ModuleType


def dump_reachable_strings(root):
    objects_by_id, pending = {}, [root]
    while pending:
        value = pending.pop()
        if id(value) not in objects_by_id and not isinstance(value, type | ModuleType | FunctionType):
            objects_by_id[id(value)] = value
            pending += gc.get_referents(value)
    return repr([value for value in objects_by_id.values() if isinstance(value, str | bytes)])
