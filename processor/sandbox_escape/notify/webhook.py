"""The settings of the webhook that receives notifications."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from yarl import URL


@dataclass(frozen=True, slots=True)
class Webhook:
    url: URL = field(repr=False)  # Its path is the secret.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    digest_seconds: float = 300
    apprise_url: str = field(default="", repr=False)  # For any format but Slack's. `url` is then empty.
