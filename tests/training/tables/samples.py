"""A small table with known values, and ways to save and encode it."""

import numpy as np
import pandas as pd

from qtorch.training.tables import TableOptions, prepare

ROWS = 40


def clean_frame():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "mass": generator.normal(2000, 1500, ROWS).round(2),
            "site": generator.choice(["north", "south", "far east"], ROWS),
            "depth": generator.uniform(0, 9, ROWS).round(1),
            "yield": generator.normal(size=ROWS).round(4),
        }
    )


def save(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fit_all(source, target=None, **options):
    """Train on every row, in float64, so that the features can be compared with the cells."""
    return prepare(
        source, target, TableOptions(**options), val_fraction=0, test_fraction=0, dtype="float64"
    )


def in_user_units(codec, x):
    return x * [f.scale for f in codec.features] + [f.center for f in codec.features]


def read_column(folder, cells, separator=",", **options):
    """The values that a column of these cells is read as."""
    lines = [f'"{cell}"{separator}{row * row}\n' for row, cell in enumerate(cells)]
    splits = fit_all(save(folder, f"a{separator}y\n" + "".join(lines)), "y", **options)
    return in_user_units(splits.codec, splits.train.x)[:, 0]
