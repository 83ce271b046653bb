"""Runs the CLI with timelines disabled. No flag does that without also disabling snippets."""

from unittest.mock import patch

from sandbox_escape.cli.main import main

with patch("sandbox_escape.correlation.batch_scanner.TimelineBuilder", lambda *_: None):
    main()
