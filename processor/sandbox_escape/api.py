"""The library's public API: the detector, without the server."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.finding import Finding
from sandbox_escape.model.rule import DEFAULT_PROFILE, Pack, Profile
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.load import load_rules


class ScanResult(list[Finding]):
    """The findings for one call. If `incomplete` is not empty, it names the limit that may have hidden others."""

    def __init__(self, findings: Iterable[Finding] = (), incomplete: str = "") -> None:
        super().__init__(findings)
        self.incomplete = incomplete


class Scanner:
    """Compiles the rules once. Reuse the instance; it can be shared between threads.

    The arguments mean what the `serve` flags of the same names mean. Raises RulesError for a bad rules file.
    """

    def __init__(
        self,
        profile: Profile | str = DEFAULT_PROFILE,
        *,
        packs: Pack | str | Iterable[Pack | str] = (),
        rules: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
        project: str | None = None,
        snippets: bool = True,
        scan_model_spans: bool = False,
        trust_upstream: bool = False,
    ) -> None:
        rule_paths = [Path(rules)] if isinstance(rules, (str, PathLike)) else [Path(path) for path in rules]
        extra_packs = (Pack(packs),) if isinstance(packs, str) else tuple(map(Pack, packs))
        config = PipelineConfig(
            Profile(profile), snippets, PipelineOptions(project, scan_model_spans, trust_upstream), packs=extra_packs
        )
        self._pipeline = config.build(load_rules(rule_paths))
        self._project = project or ""

    def scan(self, arguments: object = None, result: object = None, *, tool: str = "") -> ScanResult:
        """The findings for one tool call. Each part may be text, bytes, JSON, or lists and dicts of those."""
        event = ToolCallEvent(
            tool=tool,
            arguments=[("arguments", _to_plain_value(arguments))],
            result=[("result", _to_plain_value(result))],
            project=self._project,
        )
        scan = self._pipeline.detector.scan(event)
        return ScanResult(scan.findings, scan.incomplete)

    def enrich(self, request: bytes) -> bytes:
        """A serialised ExportTraceServiceRequest with findings added. Raises MalformedError for invalid input."""
        return self._pipeline.process_traces(request)[0]


def _to_plain_value(value: object) -> object:
    """Converts `value` to JSON types or bytes. The detector reads a tuple as a map, and skips unknown types."""
    if isinstance(value, dict):
        return {key: _to_plain_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_to_plain_value(item) for item in value]
    return value if isinstance(value, (str, bytes, int, float)) or value is None else str(value)
