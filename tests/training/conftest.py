"""Small tables, the command run in-process, and two runs that many tests read."""

import warnings

import pytest

from tests.training.commands import flowers_table, houses_table, train


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    warnings.filterwarnings("ignore", ".* outside the training range")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def houses(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "houses.csv"
    houses_table().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def flowers(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "flowers.csv"
    flowers_table().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def regression(houses, tmp_path_factory):
    root = tmp_path_factory.mktemp("regression")
    return train(root, "--data.path", houses, "--data.target price --trainer.max_epochs 60")


@pytest.fixture(scope="session")
def classification(flowers, tmp_path_factory):
    root = tmp_path_factory.mktemp("classification")
    options = "--data.target kind --model.architecture fourier-qnn --trainer.max_epochs 40"
    return train(root, "--data.path", flowers, options)
