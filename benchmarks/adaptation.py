"""How many corrections a new kind of image takes: ``python -m benchmarks.adaptation DATA --weights FOLDER``.

No real lung lesions may be trained on, so breast lesions stand in. The weights must never have seen a breast frame.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import dice, table
from lungseg_app.datasets import read_dataset
from lungseg_app.learning.dataset import Dataset
from lungseg_app.learning.training import DEFAULT_MINUTES, Recipe, train
from lungseg_app.models import catalogue
from lungseg_app.retraining import STEPS_A_CASE


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--weights", type=Path, required=True)
    arguments = parser.parse_args()
    unseen = [case.read() for case in read_dataset(arguments.data / "breast_lesions_val").cases]
    pool = list(read_dataset(arguments.data / "breast_lesions_train").cases)
    random.Random(0).shuffle(pool)
    rows = []
    for count in (0, 5, 20, 80):
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "model")
            if count:
                recipe = Recipe("brn", DEFAULT_MINUTES, STEPS_A_CASE * count)
                train(recipe, [Dataset("breast", pool[:count])], arguments.weights, out, Path(folder), lambda *_: None)
            else:
                shutil.copytree(arguments.weights, out)
            model = catalogue.load(out)
        scores = [dice(model.segment(image).mask.voxels, truth.voxels) for image, truth in unseen if truth.voxels.any()]
        rows.append([count, float(np.mean(scores))])
    table(["Corrected frames", "Dice after one default retraining"], rows)


if __name__ == "__main__":
    main()
