"""A bounded in-memory buffer of the items that calls have used, aggregated by day."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from sandbox_escape.inventory.usage import MAX_NEW_NAMES, SECONDS_PER_DAY, DayKey, Usage, add_uses
from sandbox_escape.model.inventory import Item, ItemKind, ItemUse
from sandbox_escape.redaction.redact import redact_name

_MAX_USAGES, _MAX_KNOWN_NAMES = 50_000, 100_000

QuotaKey = tuple[str, str, ItemKind]  # The project, the user and the kind.


@dataclass(slots=True)
class InventoryChanges:
    usages: dict[DayKey, Usage] = field(default_factory=dict)
    exceeded_quotas: set[QuotaKey] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.usages or self.exceeded_quotas)


class InventoryBuffer:
    """It limits each sender's names as the console does, so that one sender cannot fill the buffers before it."""

    def __init__(self) -> None:
        self.dropped_count = 0  # Calls whose items exceeded the buffer's own capacity.
        self._changes = InventoryChanges()
        self._day = 0
        self._known_hashes: set[int] = set()
        self._name_counts: Counter[QuotaKey] = Counter()

    def __bool__(self) -> bool:
        return bool(self._changes)

    def add_uses(self, uses: Iterable[ItemUse], now: float) -> None:
        day = int(now // SECONDS_PER_DAY)
        if day != self._day or len(self._known_hashes) > _MAX_KNOWN_NAMES:
            self._day, self._known_hashes, self._name_counts = day, set(), Counter()
        changes = self._changes
        if len(changes.usages) + len(changes.exceeded_quotas) >= _MAX_USAGES:
            self.dropped_count += sum(1 for _ in uses)
        else:
            add_uses(changes.usages, map(self._apply_quota, uses), now)

    def pop_changes(self) -> InventoryChanges:
        changes, self._changes = self._changes, InventoryChanges()
        return changes

    def _apply_quota(self, use: ItemUse) -> ItemUse:
        items = tuple([item for item in use.items if self._admit_item(item, use.project, use.user)])
        return use if len(items) == len(use.items) else use._replace(items=items)

    def _admit_item(self, item: Item, project: str, user: str) -> bool:
        if (name_hash := hash((item, project, user))) in self._known_hashes:
            return True
        quota_key = redact_name(project), redact_name(user), item.kind
        if self._name_counts[quota_key] >= MAX_NEW_NAMES:
            self._changes.exceeded_quotas.add(quota_key)
            return False
        self._name_counts[quota_key] += 1
        self._known_hashes.add(name_hash)
        return True
