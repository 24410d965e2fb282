"""Time qtorch beside its peers on one pinned core (Linux), and write docs/timings/.

python -m benchmarks                       every topic
python -m benchmarks fourier kan           some topics
python -m benchmarks kan --match "8 to 8"  some rows, printed but not written
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Case, Measurement, cases, measure

TOPICS = (
    "circuits",
    "qnodes",
    "connector",
    "wide",
    "transforms",
    "fourier",
    "kan",
    "derivatives",
    "shots",
    "noise",
    "phases",
    "solve",
    "tables",
    "training",
    "interfaces",
    "hardware",
    "analysis",
    "states",
)
TIMINGS = Path(__file__).resolve().parents[1] / "docs" / "timings"


def run_case(topic: str, index: int, case: Case) -> dict[str, Measurement]:
    """Each contender in a process of its own, forked from one that has only imported torch."""
    import numpy as np

    measured = {}
    for name in case.contenders:
        with (
            tempfile.TemporaryDirectory(prefix="qtorch-benchmark-") as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool,
        ):
            measured[name] = pool.submit(measure, topic, index, name, folder).result()
    ours, *others = measured.values()
    for other in others if case.agree is not None else []:
        np.testing.assert_allclose(other.result, ours.result, atol=case.agree, err_msg=case.row)
    return measured


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.2g}".rstrip(".")


def cell(measurement: Measurement, ours: Measurement) -> str:
    text = f"{figure(1000 * measurement.seconds)} ms"
    if measurement is not ours:
        text += f" (**{figure(measurement.seconds / ours.seconds)}×**)"
    notes = [f"{measurement.megabytes:,.0f} MB"]
    if measurement.first_seconds > 3 * measurement.seconds:
        notes.append(f"first {figure(measurement.first_seconds)} s")
    return f"{text}<br><small>{', '.join(notes)}</small>"


def run_topic(topic: str, match: str) -> str:
    """The topic's tables in Markdown. Rows are printed as they finish."""
    chosen = [
        (i, case) for i, case in enumerate(cases(topic)) if match in f"{case.table} {case.row}"
    ]
    lines = []
    for table in dict.fromkeys(case.table for _, case in chosen):
        rows = [(index, case) for index, case in chosen if case.table == table]
        names = list(dict.fromkeys(name for _, case in rows for name in case.contenders))
        lines += [f"| {table} | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
        print("", *lines[-2:], sep="\n")
        for index, case in rows:
            measured = run_case(topic, index, case)
            ours = next(iter(measured.values()))
            cells = [cell(measured[name], ours) if name in measured else "" for name in names]
            lines.append(f"| {case.row} | {' | '.join(cells)} |")
            print(lines[-1], flush=True)
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("topics", nargs="*", default=TOPICS, help=", ".join(TOPICS))
    parser.add_argument("--match", default="", help="only rows whose table or name has this text")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(OMP_NUM_THREADS="1", AWS_EC2_METADATA_DISABLED="true", MPLBACKEND="agg")
    # torch imports the second of these in the first backward pass that is given a gradient.
    multiprocessing.set_forkserver_preload(["torch", "torch.fx.experimental.symbolic_shapes"])
    for topic in arguments.topics:
        tables = run_topic(topic, arguments.match)
        if not arguments.match:
            TIMINGS.mkdir(exist_ok=True)
            (TIMINGS / f"{topic}.md").write_text(tables)


if __name__ == "__main__":
    main()
