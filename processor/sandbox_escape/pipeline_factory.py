"""Builds a pipeline from a profile, options and a team's rules."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from sandbox_escape.model.rule import DEFAULT_PROFILE, Pack, Profile
from sandbox_escape.pipeline import Pipeline, PipelineOptions
from sandbox_escape.rules.policy import build_detector
from sandbox_escape.rules.schema import ConventionEntry, RuleSet
from sandbox_escape.sources.spans.conventions import ANY_VALUE, Convention


@dataclass(frozen=True, slots=True)
class PipelineConfig:
    """The scan settings that are fixed for the lifetime of a process."""

    profile: Profile = DEFAULT_PROFILE
    snippets: bool = True
    options: PipelineOptions = field(default_factory=PipelineOptions)
    shortcuts: bool = True
    packs: tuple[Pack, ...] = ()  # In addition to the profile's packs.
    collects_items: bool = False  # Reports then have the items of an inventory.

    def build(self, rules: RuleSet, now: datetime | None = None) -> Pipeline:
        now = now or datetime.now(UTC)
        detector = build_detector(
            self.profile,
            rules,
            now,
            packs=self.packs,
            snippets=self.snippets,
            shortcuts=self.shortcuts,
            collects_items=self.collects_items,
        )
        conventions = [_compile_convention(entry) for entry in rules.conventions]
        return Pipeline(detector, self.options, conventions, shortcuts=self.shortcuts)


def _compile_convention(entry: ConventionEntry) -> Convention:
    markers = entry.match or dict.fromkeys(entry.arguments + entry.result, "*")
    return Convention(
        entry.name,
        markers={key: ANY_VALUE if value == "*" else (value,) for key, value in markers.items()},
        tool=(entry.tool,) if entry.tool else (),
        call_id=(entry.call_id,) if entry.call_id else (),
        arguments=entry.arguments,
        result=entry.result,
    )
