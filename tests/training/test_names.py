"""Names reach the table as they were typed, whatever YAML would make of them."""

from pathlib import Path

import pytest
import yaml

from qtorch.training import load
from qtorch.training.command.argument_parsing import parse_request, quick_parser
from tests.training.commands import houses_table, succeed, train


def data_options(*args):
    return parse_request(quick_parser("fit"), args).data


@pytest.mark.parametrize("name", ["#goals", "null", "~", "No", "1.50", "010", "a: b", "12:30"])
def test_a_name_stays_text(name):
    assert data_options("--data.target", name) == {"target": name}
    Path("config.yaml").write_text(yaml.safe_dump({"data": {"target": name}}))
    assert data_options("--config", "config.yaml") == {"target": name}


def test_the_names_in_a_list_stay_text():
    found = data_options("--data.ignore", "[No, 1.50, 010, 'a, b', '#c', null]")
    assert found == {"ignore": ["No", "1.50", "010", "a, b", "#c", "null"]}


def test_null_takes_back_a_file_that_a_config_names():
    Path("config.yaml").write_text("data: {val_path: v.csv, test_path: null}")
    assert data_options("--config", "config.yaml", "--data.val_path", "null") == {}


def test_a_section_may_be_a_config_of_its_own():
    Path("data.yaml").write_text("path: t.csv")
    Path("config.yaml").write_text("data: data.yaml")
    assert data_options("--config", "config.yaml") == {"path": "t.csv"}


def test_odd_names_survive_the_saved_config():
    names = {"area": "# of $ or $_", "age": "No"}
    houses_table(60).rename(columns=names).to_csv("#1.csv", index=False)
    options = ["--data.path", "#1.csv", "--data.target", names["area"], "--data.ignore", "[No]"]
    run = train("runs", options, "--trainer.max_epochs 1")
    again = train("runs", "--config", run.folder / "config.yaml")
    assert load(again.best).targets == [names["area"]]
    assert "No" not in load(again.best).features
    succeed("test --ckpt_path", run.best, "--data.target 0")
