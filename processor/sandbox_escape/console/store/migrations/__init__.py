"""Migrates a store to the current format. Each file in `versions` is an Alembic revision, named by its format."""

from pathlib import Path

from sandbox_escape.console.store.sql import Db
from sandbox_escape.console.store.tables import FORMAT_VERSION, metadata


def migrate_schema(db: Db, stored_version: int) -> None:
    """`stored_version` is 0 for an empty store.

    The version is stored where released versions read it, not in Alembic's table.
    """
    if not stored_version:
        metadata.create_all(db)
    elif stored_version < FORMAT_VERSION:
        from alembic.migration import MigrationContext  # Slow to import, and needed once for each format.
        from alembic.operations import Operations
        from alembic.script import ScriptDirectory

        with Operations.context(MigrationContext.configure(db)):
            for script in reversed(list(ScriptDirectory(str(Path(__file__).parent)).walk_revisions())):
                if int(script.revision) > stored_version:
                    script.module.upgrade()
