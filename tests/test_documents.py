"""The README, the manual and the vignettes run as written, without warnings, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}
SCRIPTS = {name: "\n".join(blocks) for name, blocks in EXAMPLES.items() if blocks}
SCRIPTS |= {script.name: script.read_text("utf-8") for script in sorted((ROOT / "vignettes").glob("*.py"))}


@pytest.mark.parametrize("name", SCRIPTS)
def test_runs_without_warnings(name, tmp_path):
    (tmp_path / "example.py").write_text(SCRIPTS[name], "utf-8")
    # A library may warn about its own insides, but not about a line of the example or of penreg.
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONWARNINGS": "default,ignore:FigureCanvasAgg"}
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert not re.findall(r"^.*(?:example|penreg[/\\][\w/\\]+)\.py:\d+: \w*Warning.*", run.stderr, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", re.sub(r"`[^`]*`", "", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
