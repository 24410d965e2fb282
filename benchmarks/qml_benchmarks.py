"""Both architectures, with their defaults, on the sets of Bowles, Ahmed and Schuld (2024).

    python -m benchmarks.qml_benchmarks FOLDER

FOLDER holds NAME_train.csv and NAME_test.csv from github.com/XanaduAI/qml-benchmarks, and
published_accuracy.csv with the columns dataset, model and test_accuracy. Validation rows come from
the training file.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.fitting import fitted, print_header, print_row

ARCHITECTURES = ("qsp-kan", "fourier-qnn")
PUBLISHED = {"DataReuploadingClassifier": "re-uploading", "MLPClassifier": "MLP", "SVC": "SVC"}


def accuracy(folder: Path, name: str, architecture: str, seed: int) -> float:
    options = {
        "data.path": folder / f"{name}_train.csv",
        "data.test_path": folder / f"{name}_test.csv",
        "model.architecture": architecture,
        "seed_everything": seed,
    }
    with fitted(options) as model:
        true, predicted = model.compare()
    return float(np.mean(true == predicted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    published = pd.read_csv(arguments.folder / "published_accuracy.csv")
    print_header("Set", *ARCHITECTURES, *PUBLISHED.values(), "best quantum")
    for name, rows in published.groupby("dataset"):
        ours = [
            np.mean([accuracy(arguments.folder, name, kind, s) for s in range(arguments.seeds)])
            for kind in ARCHITECTURES
        ]
        theirs = rows.set_index("model")["test_accuracy"]
        quantum = theirs.drop(["MLPClassifier", "SVC"], errors="ignore").max()
        print_row(name, *ours, *(theirs.get(model, "") for model in PUBLISHED), quantum)


if __name__ == "__main__":
    main()
