"""The dependencies of the API and page handlers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec, TypeVar

from sandbox_escape.console.auth.roles import ANONYMOUS, AccessScope, Permission, Principal
from sandbox_escape.console.findings import groups, search
from sandbox_escape.console.findings.recorder import Observer, Recorder
from sandbox_escape.console.fleet.report_handler import ReportHandler
from sandbox_escape.console.response_models import GroupDetail
from sandbox_escape.console.rules.editor import Editor
from sandbox_escape.console.store.sql import Db
from sandbox_escape.console.store.store import Store
from sandbox_escape.model.rule import Rule

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Services:
    store: Store
    editor: Editor
    recorder: Recorder
    report_handler: ReportHandler
    builtin_rules: Sequence[Rule]
    observer: Observer
    trace_url: str | None
    public_url: str | None  # The base URL at which users open the console.
    collects_inventory: bool | None  # In the instance that embeds the console. None for a fleet console.
    principal: Principal = ANONYMOUS

    def bind_principal(self, principal: Principal) -> "Services":
        return replace(self, principal=principal, editor=self.editor.bind_principal(principal))

    async def read_in_scope(
        self, operation: Callable[Concatenate[Db, AccessScope, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `operation` in a read transaction, and passes it the principal's READ scope."""
        return await self.store.run_read(operation, self.principal.get_access_scope(Permission.READ), *args, **kwargs)

    async def get_group(self, group_id: int) -> GroupDetail:
        group = await self.read_in_scope(groups.get_group, group_id)
        search.set_trace_urls(group.samples, self.trace_url)
        if group.since_resolved:
            search.set_trace_urls(group.since_resolved.samples, self.trace_url)
        return group
