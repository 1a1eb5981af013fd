"""Estimating how large records will be, for --shard-size and for a dry run."""

import functools

import numpy as np

from foldpack.planning import image_files
from foldpack.planning.arrays import Ints
from foldpack.planning.queries import Query, query
from foldpack.records import images
from foldpack.records.format.manifest import Manifest
from foldpack.records.locator import Locator, locators

_SAMPLE, _SAMPLE_BYTES = 16, 8 << 20
_BYTES_PER_FEATURE = 25


class SizeEstimate:
    """Converts a few of some rows' images, when first asked, and scales up from them.

    The sample follows from the ids, so the estimate doesn't depend on row order or runner.
    """

    def __init__(self, rows: Query, sizes: Ints, draft: Manifest) -> None:
        """`sizes` are those of the rows' files."""
        self._rows, self._sizes = rows, sizes
        self._options, self._scales = draft.options, draft.scales
        self._beside_image = sum(
            _BYTES_PER_FEATURE + 4 * ((f.shape or (0,))[0] or 0) for f in draft.schema.features
        )

    def __call__(self, sizes: Ints) -> float:
        """The mean size of the records of files of these sizes."""
        shards, image = self._options.shards, self._options.images
        if shards.shards_per_fold or shards.records_per_shard:
            return 1  # the count doesn't depend on it
        if image.size:
            raw = image.size[0] * image.size[1] * image.channels * image.bit_depth // 8
            raw += self._beside_image
            if image.encoding == "raw" or raw * len(sizes) <= shards.shard_size:
                return raw
        return self.sampled(sizes)

    def growth(self) -> float:
        """How many times its file's size an image has when stored."""
        read, stored, count = self._sample
        return stored / read if count else 1

    def sampled(self, sizes: Ints) -> float:
        """The same, by the sample even where a bound would do."""
        image, (read, stored, count) = self._options.images, self._sample
        if not count:
            return max(1.0, float(sizes.mean()))
        mean = stored / count if image.size else stored / read * float(sizes.mean())
        return mean + self._beside_image

    @functools.cached_property
    def _sample(self) -> tuple[int, int, int]:
        read = stored = count = 0
        options = self._options
        for locator in self._sampled_files():
            try:
                data = image_files.whole(locator)
                picture = images.decode(
                    data, options.images, options.limits.max_pixels, self._scales
                )
            except images.BadImage:
                continue
            stored += len(images.encode(picture, options.images))
            read, count = read + locator.size, count + 1
            if read > _SAMPLE_BYTES:
                break
        return read, stored, count

    def _sampled_files(self) -> list[Locator]:
        """Files of the sizes that divide all the sizes evenly: one of each, if those differ."""
        sizes = np.sort(self._sizes)
        quantiles = sizes[(2 * np.arange(_SAMPLE) + 1) * len(sizes) // (2 * _SAMPLE)].tolist()
        rows = self._rows.where("size IN $sizes", sizes=quantiles)
        if len(set(quantiles)) == _SAMPLE:
            first = "row_number() OVER (PARTITION BY size ORDER BY sample_hash, seq) = 1"
            rows = query(f"FROM rows QUALIFY {first}", rows=rows)
        return locators(image_files.sample(rows, _SAMPLE))
