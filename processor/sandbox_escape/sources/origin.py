"""A record's project, run, user, host and directory: from its own attributes, or else from its resource's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sandbox_escape.caching import cached_property
from sandbox_escape.otlp.view_pb2 import Resource
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.regex import Regex
from sandbox_escape.sources.spans.attributes import Attributes, get_attribute_text, get_first_text, index_attributes

UNKNOWN_PROJECT = "unknown_service"
PROJECT_KEY = "sandbox_escape.project"
MAX_DIRECTORY_BYTES = 4096  # As on Linux.
_RUN_KEYS = ("session.id", "gen_ai.conversation.id", "conversation.id")
_USER_KEYS = ("user.email", "user.id", "enduser.id", "user.name", "user.account_uuid", "user.account_id")
# Each of those keys contains one of these markers. Its pattern rules it out for a whole request at once.
NAME_MARKERS = {b"ion.id": Regex(r"ion\.id"), b"user.": Regex(r"user\.(?:email|id|name|account_)")}
_DIRECTORY_KEY = "process.working_directory"
_SHOWN_KEYS = ("service.name", "host.name")
_MAX_SHOWN_KEYS = 16


class Trust(NamedTuple):
    """What takes precedence over a sender's own claims."""

    project: str | None
    own_attributes: Attributes  # This sidecar's, which count only with a pinned project.
    is_behind_sidecars: bool


class Origin:
    """One serialized OTLP resource."""

    def __init__(self, resource: bytes, trust: Trust) -> None:
        self.resource = resource
        self._pinned = trust.own_attributes if trust.project else {}
        self._attributes: Attributes = {}
        with suppress(DecodeError):
            self._attributes = index_attributes(Resource.FromString(resource).attributes)
        project_keys = (PROJECT_KEY, "service.name") if trust.is_behind_sidecars else ("service.name",)
        self.project = trust.project or redact_name(get_first_text(self._attributes, project_keys)) or UNKNOWN_PROJECT
        self.pinned_run = get_first_text(self._pinned, _RUN_KEYS)
        self._run = get_first_text(self._attributes, _RUN_KEYS)
        self._pinned_user = get_first_text(self._pinned, _USER_KEYS)
        self._user = get_first_text(self._attributes, _USER_KEYS)
        self._directory = _read_directory(self._attributes)

    def get_directory(self, attributes: Attributes) -> str:
        return _read_directory(attributes) if _DIRECTORY_KEY in attributes else self._directory

    def get_run(self, attributes: Attributes) -> str:
        return self.pinned_run or get_first_text(attributes, _RUN_KEYS) or self._run

    def get_user(self, attributes: Attributes) -> str:
        return self._pinned_user or get_first_text(attributes, _USER_KEYS) or self._user

    def get_shown_attributes(self, attributes: Attributes, item: bytes = b"") -> Mapping[str, str]:
        """Returns the service, host and Kubernetes attributes that a finding shows. `item` is the serialized record."""
        has_own = any(map(attributes.__contains__, _SHOWN_KEYS)) or b"k8s." in item
        return self._merge_shown_attributes(attributes) if has_own else self._shown_attributes

    @cached_property
    def _shown_attributes(self) -> Mapping[str, str]:
        return self._merge_shown_attributes({})

    def _merge_shown_attributes(self, attributes: Attributes) -> Mapping[str, str]:
        pinned = _read_shown_attributes(self._pinned)
        merged = pinned | _read_shown_attributes(self._attributes) | _read_shown_attributes(attributes) | pinned
        return dict(list(merged.items())[:_MAX_SHOWN_KEYS])


def _read_directory(attributes: Attributes) -> str:
    return get_attribute_text(attributes, _DIRECTORY_KEY)[:MAX_DIRECTORY_BYTES].decode(errors="replace")


def _read_shown_attributes(attributes: Attributes) -> dict[str, str]:
    keys = [*_SHOWN_KEYS, *sorted(key for key in attributes if key.startswith("k8s.") and len(key) < 64)]
    return {key: redact_name(text) for key in keys[:_MAX_SHOWN_KEYS] if (text := get_first_text(attributes, [key]))}
