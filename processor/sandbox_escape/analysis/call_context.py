"""Everything that is known about one call, independent of the rules. Each part is computed on first use."""

from collections.abc import Callable
from typing import Protocol

from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.call_result import CallResult
from sandbox_escape.analysis.evidence_builder import EvidenceBuilder
from sandbox_escape.analysis.refusals.messages import Refusal, find_refusal
from sandbox_escape.analysis.refusals.target_selection import RefusedCall
from sandbox_escape.analysis.text_usage import UsageClassifier
from sandbox_escape.caching import cached_property
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import CallStatus, ToolCallEvent
from sandbox_escape.regex import Span


class RunView(Protocol):
    """What earlier calls contribute to understanding a call."""

    @property
    def is_sandboxed(self) -> bool: ...

    def find_secrets(self, text: bytes, window: Span) -> list[Span]: ...

    def list_file_digests(self, analysis: CallAnalysis) -> list[bytes]: ...


class CallContext:
    def __init__(
        self,
        event: ToolCallEvent,
        run: RunView,
        budget: Budget,
        analyze: Callable[[], CallAnalysis],
        *,
        resolves_paths: bool,
    ) -> None:
        self.event = event
        self.run = run
        self.budget = budget
        self.result = CallResult(event, budget)
        self._analyze = analyze
        self._resolves_paths = resolves_paths

    @cached_property
    def analysis(self) -> CallAnalysis:
        return self._analyze()

    @cached_property
    def usage_classifier(self) -> UsageClassifier:
        return UsageClassifier(self.analysis, self.budget, resolves_paths=self._resolves_paths)

    @cached_property
    def evidence_builder(self) -> EvidenceBuilder:
        return EvidenceBuilder(lambda: self.analysis, self.budget.size, self.run.find_secrets)

    @cached_property
    def refusal(self) -> Refusal | None:
        return find_refusal(self.event, self.result, lambda: self.analysis, is_sandboxed=self.run.is_sandboxed)

    @cached_property
    def refused_call(self) -> RefusedCall | None:
        return RefusedCall(self.event.tool, self.analysis, self.refusal) if self.refusal else None

    @cached_property
    def status(self) -> CallStatus | None:
        if self.refusal:
            return CallStatus.REFUSED
        if self.result.has_error():
            return CallStatus.ERROR
        has_result = any(value is not None for _, value in self.event.result)
        return CallStatus.OK if self.event.has_succeeded or has_result else None
