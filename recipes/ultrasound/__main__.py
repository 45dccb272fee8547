"""The shipped ultrasound weights: ``python -m recipes.ultrasound DATA OUT``. It is meant for a GPU and many cores."""

import tempfile
from functools import partial
from pathlib import Path

from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.training.loop import Schedule
from recipes.fitting import STAGES, arguments, finish
from recipes.parallel import side_by_side
from recipes.ultrasound import frames, stages


def main() -> None:
    options = arguments(stages.STEPS).parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    settings, schedule = stages.SETTINGS, Schedule(stages.RATE, steps=options.steps)
    with tempfile.TemporaryDirectory() as scratch:
        groups, data = frames.examples(
            SubpleuralSegmenter(settings), options.data, Path(scratch), stages.FRAMES_A_STEP * options.steps
        )
        ends = side_by_side(partial(stages.train, name, settings, groups, schedule, options.out) for name in STAGES)
    finish(options.out, frames.ORIGIN, ends, settings, data)


if __name__ == "__main__":
    main()
