"""What the accuracy benchmarks share: `qtorch fit`, run quietly in this process."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qtorch.training import load
from qtorch.training.command import main
from qtorch.training.trained import TrainedModel


@contextlib.contextmanager
def fitted(options: dict[str, object]) -> Iterator[TrainedModel]:
    """The best checkpoint of a run with these command-line options."""
    with tempfile.TemporaryDirectory() as root:
        quiet = {"trainer.default_root_dir": root, "trainer.enable_progress_bar": "false"}
        arguments = [f"--{name}={value}" for name, value in (options | quiet).items()]
        with contextlib.redirect_stdout(io.StringIO()):
            status = main(["fit", *arguments])
        if status:
            raise SystemExit(status)
        yield load(next(Path(root).rglob("best.ckpt")))


def print_row(*cells: object) -> None:
    """One row of a Markdown table, with scores to three places."""
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))
