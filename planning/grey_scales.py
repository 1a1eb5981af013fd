"""Choosing, from a sample of a set's scans, the values that become black and white."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from foldpack.planning import image_files
from foldpack.records import images, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.images import decoding, formats
from foldpack.records.images.scans import deep_files
from foldpack.records.images.scans.scan import Range, Scan, ScanValues, covering_scale
from foldpack.records.locator import Locator
from foldpack.records.options import ImageOptions

SAMPLE = 1000  # rows, of which most cost a look at their first bytes, or nothing
_MOST_NAMED_JPEG, _MOST_SCANS = 16, 250
_MOST_BYTES, _MOST_VALUES = 256 << 20, 200_000_000


def choose(
    sample: Sequence[Locator], previous: Manifest | None, options: ImageOptions, max_pixels: int
) -> dict[str, Range]:
    """A scale for each kind of scan. One that the previous version has stays."""
    if options.maps_values:
        is_unchanged = previous and previous.options.images == options
        if isinstance(options.window, tuple) and not is_unchanged:
            _check_window(sample, options.window, options, max_pixels)
        return {}
    chosen, spreads = dict(previous.scales) if previous else {}, defaultdict(list)
    for scan in _scans(sample, options, max_pixels):
        if scan.kind and scan.kind not in chosen:
            spreads[scan.kind].append(ScanValues.of(scan))
    for kind, found in sorted(spreads.items()):
        chosen[kind] = scale = covering_scale(found)
        poor = [one for one in found if one.is_flattened_by(scale)]
        if 2 * len(poor) >= len(found):
            low, high = min(one.bulk[0] for one in poor), max(one.bulk[1] for one in poor)
            raise InputError(
                f"one scale for the {kind} images, from {scale[0]:g} to {scale[1]:g}, leaves few "
                f"grey levels in {len(poor)} of the {len(found)} that were measured\n"
                f"  --window {low:g}:{high:g} suits those, and --window {scale[0]:g}:{scale[1]:g} "
                "clips no image\n"
                "  --window auto scales each by itself, and --bit-depth 16 --encoding png keeps "
                "every value"
            )
    return chosen


def _check_window(
    sample: Sequence[Locator], window: Range, options: ImageOptions, max_pixels: int
) -> None:
    found = list(map(ScanValues.of, _scans(sample, options, max_pixels, also_plain=True)))
    blank = [one for one in found if one.is_outside(window)]
    if blank and 2 * len(blank) >= len(found):
        low, high = min(one.extent[0] for one in blank), max(one.extent[1] for one in blank)
        raise InputError(
            f"--window {window[0]:g}:{window[1]:g} leaves {len(blank)} of the {len(found)} images "
            f"that were measured all black or all white: their values run from {low:g} to "
            f"{high:g}\n  give it in the files' own units, or give --window auto"
        )


def _scans(
    sample: Sequence[Locator], options: ImageOptions, max_pixels: int, also_plain: bool = False
) -> Iterator[Scan]:
    named_jpeg = [one for one in sample if one.path.lower().endswith((".jpg", ".jpeg"))]
    skipped = set(named_jpeg[_MOST_NAMED_JPEG:])
    wanted = [one for one in sample if one not in skipped]
    heads = storage.overlapped(image_files.head, wanted, wanted[0].path if wanted else "")
    read = values = count = 0
    for locator, head in zip(wanted, heads, strict=True):
        read += locator.extent[2] if locator.wrapping else 0
        try:
            name = formats.identify(head)
            if also_plain or name in ("dicom", "tiff") or deep_files.is_deep(head, max_pixels):
                read += len(data := image_files.whole(locator))
                if also_plain or name == "dicom" or deep_files.is_deep(data, max_pixels):
                    scan, _ = decoding.read_scan(data, max_pixels, options.frame)
                    scan.extent()  # which refuses values that are no numbers
                    values, count = values + scan.stored.size, count + 1
                    yield scan
        except images.BadImage:
            continue
        if read > _MOST_BYTES or values > _MOST_VALUES or count == _MOST_SCANS:
            return
