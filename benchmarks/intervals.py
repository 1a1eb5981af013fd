"""How often the score's interval holds the true accuracy: python -m benchmarks.intervals

Each simulated patient has a number of images, and a chance of their own that one is right.
"""

import numpy as np

from foldpack.views.scoring.tasks import Resamples


def coverage(patients: int, by_patient: bool, accuracy: float = 0.8, sets: int = 1000) -> float:
    chance, covered = np.random.default_rng(0), 0
    for _ in range(sets):
        patient = np.repeat(np.arange(patients), chance.geometric(1 / 8, patients))
        ease = chance.beta(3 * accuracy, 3 * (1 - accuracy), patients)
        right = chance.random(len(patient)) < ease[patient]
        resamples = Resamples(patient if by_patient else np.arange(len(patient)))
        found = resamples.estimates({"accuracy": (right.mean(), resamples.means(right))})
        covered += found["accuracy"]["low"] <= accuracy <= found["accuracy"]["high"]
    return covered / sets


if __name__ == "__main__":
    print("patients  accuracy  resampling patients  resampling rows")
    for count, true in ((15, 0.8), (30, 0.8), (100, 0.8), (100, 0.6), (100, 0.95)):
        both = (f"{coverage(count, whole, true):.1%}" for whole in (True, False))
        print("{:>8}  {:>8}  {:>19}  {:>15}".format(count, true, *both), flush=True)
