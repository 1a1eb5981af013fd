"""The part of ReadLabels that finds edited copies. Workers describe images and confirm pairs."""

from functools import partial

import apache_beam as beam
import pandas as pd

from foldpack.planning import progress
from foldpack.planning.duplicates.edited import steps
from foldpack.transforms.job import Job
from foldpack.transforms.wiring import Stage, count


class FindEditedCopies(Stage):
    """Passes hashed rows on, with the links among their images added to the source's facts."""

    def expand(self, labels: beam.PCollection) -> beam.PCollection:
        previous = self.job.parent_folder
        return (
            labels
            | "ChooseImages" >> self.fork(partial(steps.choose_images, previous=previous))
            | "DescribeImages" >> self.fan_out(partial(_describe_images, self.job))
            | "ProposePairs" >> self.join_and_fork(partial(steps.propose_pairs, previous=previous))
            | "ConfirmPairs" >> self.fan_out(steps.confirm)
            | "LinkCopies" >> self.join(steps.link_copies)
        )


def _describe_images(job: Job, part: pd.DataFrame) -> steps.Described | None:
    ticker = progress.Ticker(progress.DESCRIBING)
    described = steps.describe_part(part, job.options.limits.max_pixels, job.scratch, ticker.tick)
    count("described", len(described.digests) if described else 0)
    ticker.flush()
    return described
