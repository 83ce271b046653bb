"""Records what existed before a root was first followed, so that it is not reported when its file is rewritten."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sandbox_escape.follow.checkpoints import Checkpoint
from sandbox_escape.follow.content import create_checkpoint_at_end, get_original_path
from sandbox_escape.follow.tail import Tail
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.event_directories import list_event_files
from sandbox_escape.sources.transcripts.calls import TranscriptCall

# It bounds the time to start. JSON Lines, which are seldom rewritten, have one such budget, and other files another.
MAX_INDEXED_BYTES = 32 << 20


def index_history(paths: Iterable[Path]) -> Iterator[tuple[Path, Checkpoint, list[TranscriptCall]]]:
    """Yields a checkpoint at the end of each file. The most recent files come with their calls."""
    checkpoints = {}
    for path in paths:
        with suppress(OSError, MalformedError):
            checkpoints[path] = create_checkpoint_at_end(path)
    used_bytes: Counter[bool] = Counter()
    for path, checkpoint in sorted(checkpoints.items(), key=lambda item: -item[1].modified_time_ns):
        is_json_lines, is_database = bool(get_original_path(path)), checkpoint.resume_offset > 0 and path.is_file()
        calls, indexed_checkpoint = list[TranscriptCall](), checkpoint
        with suppress(OSError, MalformedError):
            size = (
                _measure_content(path)
                if path.is_dir() or is_database
                else max(path.stat().st_size, checkpoint.end_offset)
            )
            if used_bytes[is_json_lines] + size <= MAX_INDEXED_BYTES:
                used_bytes[is_json_lines] += size
                calls = _read_calls(path, Checkpoint())
                indexed_checkpoint = checkpoint._replace(resume_offset=0 if is_database else checkpoint.end_offset)
            elif is_database:  # Its last rows are read again.
                calls = _read_calls(path, checkpoint._replace(resume_offset=0))
        yield path, indexed_checkpoint, calls


def _read_calls(path: Path, checkpoint: Checkpoint) -> list[TranscriptCall]:
    tail = Tail(path)
    return [*(call for chunk in tail.read_updates(checkpoint) for call in chunk.calls), *tail.transcript.pending_calls]


def _measure_content(path: Path) -> int:
    return sum(file.stat().st_size for file in (list_event_files(path) if path.is_dir() else [path]))
