"""The validated settings of `serve`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from sandbox_escape.console_options import ConsoleOptions
from sandbox_escape.export.target import ExportTarget
from sandbox_escape.notify.links import LinkBuilder
from sandbox_escape.notify.webhook import Webhook
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.receive.access import AccessConfig, Address, TlsConfig
from sandbox_escape.sources.files.roots import TranscriptRoot

MEMORY_QUEUE_BYTES = 64 << 20
DISK_QUEUE_BYTES = 1 << 30
FINDINGS_QUEUE = "findings"  # The name of the queue of finding records. The other queues are named by signal.


@dataclass(frozen=True, slots=True)
class AdminSettings:
    listen: Address
    token: str = field(repr=False)
    tls: TlsConfig | None = None
    options: ConsoleOptions = field(default_factory=ConsoleOptions)


@dataclass(frozen=True, slots=True)
class FleetSettings:
    url: URL
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Settings:
    grpc_listen: Address | None = None
    http_listen: Address | None = None
    metrics_listen: Address | None = None
    access: AccessConfig = field(default_factory=AccessConfig)
    max_connection_age: float | None = None
    targets: Mapping[Signal, ExportTarget] = field(default_factory=dict)
    max_export_bytes: int = 4 << 20
    hold_seconds: float | None = None
    data_dir: Path | None = None
    queue_bytes: int | None = None
    drain_seconds: float = 10
    pipeline_config: PipelineConfig = field(default_factory=PipelineConfig)
    rules: tuple[Path, ...] = ()
    metrics_push: ExportTarget | None = None
    metrics_push_seconds: float = 30
    resource_attributes: Mapping[str, str] = field(default_factory=dict)
    admin: AdminSettings | None = None
    fleet: FleetSettings | None = None
    findings_export: ExportTarget | None = None
    webhook: Webhook | None = None
    links: LinkBuilder = field(default_factory=LinkBuilder)
    follow: tuple[Path, ...] = ()
    discovered_roots: tuple[TranscriptRoot, ...] = ()  # Where agents may write, with --discover.

    @property
    def followed_roots(self) -> list[TranscriptRoot]:
        return [*map(TranscriptRoot, self.follow), *self.discovered_roots]

    def get_queue_capacity(self, queue_name: str) -> int:
        """Returns the capacity in bytes. Logs and metrics each get an additional quarter of the traces' capacity.

        Finding records take half of the metrics' share, so that enabling --findings-export needs no larger volume.
        """
        traces_bytes = self.queue_bytes or (DISK_QUEUE_BYTES if self.data_dir else MEMORY_QUEUE_BYTES)
        findings_bytes = traces_bytes // 8 if self.findings_export else 0
        capacities = {
            Signal.TRACES: traces_bytes,
            Signal.METRICS: traces_bytes // 4 - findings_bytes,
            FINDINGS_QUEUE: findings_bytes,
        }
        return capacities.get(queue_name, traces_bytes // 4)
