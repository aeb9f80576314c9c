"""The models in `paddle_models/models.zip`, and the check against Paddle's own outputs."""

import os
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.testing import assert_allclose

ARCHIVE = Path(__file__).parent / "paddle_models" / "models.zip"
with ZipFile(ARCHIVE) as archive:
    NAMES = sorted({name.split("/")[0] for name in archive.namelist()})
# More folders in the same layout, such as a larger corpus.
CORPUS = sorted(Path(root).iterdir()) if (root := os.environ.get("PADDLE_PROGRAMS")) else []


def case(folder, number=0):
    with np.load(folder / f"case{number}.npz") as arrays:
        feed = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        return feed, [arrays[f"out:{column}"] for column in range(len(arrays) - len(feed))]


def check(core, folder, number=0):
    feed, expected = case(folder, number)
    for column, pair in enumerate(zip(core.run(feed).values(), expected, strict=True)):
        assert_allclose(*pair, 1e-4, 1e-5, err_msg=f"output {column}", strict=True)
