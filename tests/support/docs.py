"""Reads the code blocks in the docs."""

import re

from tests.support.spans import ROOT


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
