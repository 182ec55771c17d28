"""Runs the code blocks of a page of the docs."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def run_page(page, tcnet, config):
    """Give the outcome of each command by its text. A YAML block is saved as `config`."""
    outcomes = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path(config).write_text(block)
        elif language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                outcomes[line] = tcnet(*shlex.split(line)[1:])
    for name in re.findall(r"images/(.+)\)", page):
        assert (DOCS / "images" / name).exists() and Path(name).exists()
    return outcomes
