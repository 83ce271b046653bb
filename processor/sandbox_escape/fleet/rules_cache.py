"""Caches the console's last valid rules on disk, so that an instance can start during a console outage."""

import os
from pathlib import Path

import msgspec

from sandbox_escape.fleet.wire import Reply

FILE_NAME = "console-rules.json"


def load_reply(directory: Path) -> Reply | None:
    """Raises OSError or ValueError."""
    try:
        return msgspec.json.decode((directory / FILE_NAME).read_bytes(), type=Reply)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise ValueError(f"{directory / FILE_NAME} is corrupt or from a later release: {error}") from None


def save_reply(directory: Path, reply: Reply) -> None:
    """Replaces the file atomically. Raises OSError, in which case the previous file is intact."""
    temporary_path = directory / f"{FILE_NAME}.new"
    temporary_path.touch(mode=0o600)
    with temporary_path.open("wb") as file:
        file.write(msgspec.json.encode(reply))
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(directory / FILE_NAME)
