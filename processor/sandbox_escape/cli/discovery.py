"""`--discover`: finds the agents' transcripts on this machine, and says what it found."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import click

from sandbox_escape.sources.files.agent_locations import AGENTS, Agent, list_roots
from sandbox_escape.sources.files.roots import TranscriptRoot


class Discovery(NamedTuple):
    files_by_agent: dict[str, list[Path]]  # Only of the supported agents that have transcripts.
    unreadable_agents: list[str]  # Their format is not supported, or their directory cannot be listed.
    absent_agents: list[str]
    errors: list[OSError]

    @property
    def files(self) -> list[Path]:
        return [file for files in self.files_by_agent.values() for file in files]

    def describe_agents(self) -> list[str]:
        found = [f"{name} ({len(files):,})" for name, files in self.files_by_agent.items()]
        names_by_label = {
            "Found transcripts of": found,
            "Found, but cannot read": self.unreadable_agents,
            "Not found": self.absent_agents,
        }
        return [f"{label}: {', '.join(names)}" for label, names in names_by_label.items() if names]


def list_supported_roots() -> list[TranscriptRoot]:
    return [root for agent in AGENTS if agent.is_supported for root in _list_local_roots(agent)]


def discover_transcripts() -> Discovery:
    discovery = Discovery({}, [], [], [])
    for agent in AGENTS:
        error_count = len(discovery.errors)
        files_by_real_path: dict[str, Path] = {}  # A variable or a link may name a default directory again.
        for root in _list_local_roots(agent):
            try:
                for file in root.list_files(on_error=discovery.errors.append):
                    files_by_real_path.setdefault(os.path.realpath(file), file)
            except OSError as error:
                discovery.errors.append(error)
        if not agent.is_supported:
            del discovery.errors[error_count:]
        if files_by_real_path and agent.is_supported:
            discovery.files_by_agent[agent.name] = list(files_by_real_path.values())
        elif files_by_real_path or len(discovery.errors) > error_count:
            discovery.unreadable_agents.append(agent.name)
        elif agent.is_supported:
            discovery.absent_agents.append(agent.name)
    return discovery


def _list_local_roots(agent: Agent) -> list[TranscriptRoot]:
    try:
        return list_roots(agent, Path.home(), os.environ, sys.platform)
    except RuntimeError:
        raise click.UsageError("--discover needs a home directory, and this user has none; set HOME") from None
