"""The shipped ultrasound weights: ``python -m recipes.ultrasound DATA OUT``."""

import math
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.training.loop import Schedule
from lungseg_app.training.preparing import merged
from recipes.fitting import STAGES, arguments, finish
from recipes.parallel import side_by_side
from recipes.ultrasound import frames, stages


def main() -> None:
    parser = arguments(stages.STEPS)
    parser.add_argument("--minutes", type=float, default=math.inf, help="end sooner than the steps would")
    parser.add_argument("--batch", type=int, default=stages.BATCH)
    parser.add_argument("--frames", type=int, help=f"how many to simulate; by default {stages.FRAMES_A_STEP} a step")
    parser.add_argument("--weights", type=Path, help="a model to go on from, in place of ImageNet's weights")
    options = parser.parse_args()
    out, weights = options.out, options.weights
    shipped = Card.read(SHIPPED / "brn")
    card = Card.read(weights) if weights else Card("brn", {}, credits=shipped.credits, limits=shipped.limits)
    out.mkdir(parents=True, exist_ok=True)
    for name in set(STAGES) - set(options.only) if weights else ():
        shutil.copy(weights / f"{name}.safetensors", out)
    schedule = Schedule(stages.RATE, 60 * options.minutes, options.steps)
    with tempfile.TemporaryDirectory() as scratch:
        count = options.frames or stages.FRAMES_A_STEP * options.steps
        groups, data = frames.examples(SubpleuralSegmenter(stages.SETTINGS), options.data, Path(scratch), count)
        training = stages.Training(groups, schedule, options.batch, weights, out)
        ends = side_by_side(partial(training.run, name) for name in options.only)
    card = replace(card, settings=stages.SETTINGS, data=merged(card.data, data), scores={})
    finish(out, frames.ORIGIN, dict(zip(options.only, ends, strict=True)), card)


if __name__ == "__main__":
    main()
