"""The playbook's steps, by name."""

from functools import cache

import msgspec

from sandbox_escape.packs.loader import read_data


class Step(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    text: str


@cache
def load_playbook() -> dict[str, Step]:
    return read_data("playbook", dict[str, Step])


def get_attack_url(technique: str) -> str:
    return f"https://attack.mitre.org/techniques/{technique.replace('.', '/')}/"
