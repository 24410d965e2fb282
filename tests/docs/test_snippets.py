"""Every Python block and `qtorch` command of the README and the manual runs as printed."""

import re
import shlex
from pathlib import Path

import pytest

from qtorch.training.command import main
from tests.hardware.braket.stand_in import stand_in

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'^```(python|bash)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["qtorch"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "training").symlink_to(ROOT / "training")
    namespace = {"__name__": "__main__"}
    with stand_in():
        for language, file, code in BLOCK.findall(page.read_text()):
            if file:
                Path(file).write_text(code)
            elif language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            else:
                for arguments in commands(code):
                    assert not main(arguments)
