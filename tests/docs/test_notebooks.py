"""The notebooks are committed with their outputs, and run offline from top to bottom."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def links(path):
    cells = nbformat.read(path, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return set(re.findall(r"\]\((?!https:)([^)#]+)", text))


@pytest.mark.slow
@each_notebook
def test_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    committed = pictures(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures(notebook) == committed > 0
    # A circuit that fell back on PennyLane would pass in all other ways.
    assert not [each.text for each in outputs(notebook) if "Fallback" in each.get("text", "")]


@each_notebook
def test_stored_outputs_come_from_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    # Warnings and progress bars go there, and hold the paths and timings of one machine.
    assert not [each.text for each in outputs(notebook) if each.get("name") == "stderr"]


@each_notebook
def test_links_lead_to_files(path):
    assert not [link for link in links(path) if not (path.parent / link).exists()]


def test_the_tour_leads_to_every_other_notebook():
    tour, *others = NOTEBOOKS
    assert {path.name for path in others} <= links(tour)
