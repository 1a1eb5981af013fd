"""Images whose files are as they were, but whose stored pixels are out of date.

Either foldpack now decodes such a file otherwise, or a file that a step read for it has changed.
"""

from collections.abc import Sequence
from functools import partial

from foldpack.planning import image_files
from foldpack.records import storage
from foldpack.records.format.manifest import Manifest
from foldpack.records.images import revisions
from foldpack.records.locator import Locator
from foldpack.records.options import ImageOptions
from foldpack.records.steps import files


def may_be(previous: Manifest, now: ImageOptions) -> bool:
    """Whether `among` need be asked. Other options convert every image anyway."""
    return previous.options.images == now and (
        bool(now.step) or previous.decoding < revisions.CURRENT
    )


def among(locators: Sequence[Locator], reads: Sequence[str], previous: Manifest) -> list[bool]:
    """For each unchanged image, with its `reads` in the index, whether to convert it again."""
    stale = files.have_changed(reads)
    if previous.decoding >= revisions.CURRENT or not locators:
        return stale
    images, limits = previous.options.images, previous.options.limits

    def differs(locator: Locator) -> bool:
        head, whole = image_files.head(locator), partial(image_files.whole, locator)
        return revisions.differs(previous.decoding, head, whole, images, limits.max_pixels)

    revised = storage.overlapped(differs, locators, locators[0].path)
    return [one or other for one, other in zip(stale, revised, strict=True)]
