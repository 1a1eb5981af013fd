"""Which of a stack's frames is the image."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL.ImageFile import ImageFile

from foldpack.records.images.faults import BadImage
from foldpack.records.options.images import FIRST, MIDDLE, Frame

_SUBFILE_TYPE, _OLD_SUBFILE_TYPE, _WIDTH, _HEIGHT, _DESCRIPTION = 254, 255, 256, 257, 270
_REDUCED_OR_MASK = 0b101
_MOST_PAGES = 20_000  # Pillow's walk through them is quadratic


def chosen(count: int, frame: Frame) -> int:
    """The place from 0 of the frame to take. An image that is no stack has its one for any."""
    if count <= 1 or frame == FIRST:
        return 0
    if frame == MIDDLE:
        return count // 2
    if not isinstance(frame, int):
        raise BadImage(
            "stack", f"a stack of {count:,} frames: choose one with --frame first|middle|N"
        )
    if frame > count:
        raise BadImage("stack", f"a stack of {count:,} frames, too few for --frame {frame}")
    return frame - 1


def turn_to(tiff: ImageFile, frame: Frame) -> None:
    """Make the chosen page of a TIFF its current one."""
    first = dict(getattr(tiff, "tag_v2", {}))
    if frame == FIRST and not _is_marked_aside(first):
        return
    pages = _full_pages(tiff) or [0]
    # ImageJ gives only the first image of a very large stack a page.
    said = re.match(r"ImageJ=.*?\nimages=(\d{1,9})\n", str(first.get(_DESCRIPTION)), re.DOTALL)
    place = chosen(max(len(pages), int(said[1]) if said else 0), frame)
    if place >= len(pages):
        raise BadImage("stack", "only the first frame of this stack can be read: --frame first")
    tiff.seek(pages[place])


def _full_pages(tiff: ImageFile) -> list[int]:
    """All but the thumbnails, masks and pyramid levels, which not every writer marks."""
    pages: list[int] = []
    least = 0.0
    for page in range(_MOST_PAGES):
        try:
            # Its tags are read before Pillow finds that it has no mode for them.
            with suppress(SyntaxError):
                tiff.seek(page)
        except EOFError:
            return pages
        tags = getattr(tiff, "tag_v2", {})
        area = tags.get(_WIDTH, 0) * tags.get(_HEIGHT, 0)
        if not _is_marked_aside(tags) and area > least:
            least = least or area / 3
            pages.append(page)
    raise BadImage("stack", f"a stack of over {_MOST_PAGES:,} frames: use --frame first")


def _is_marked_aside(tags: Mapping[int, Any]) -> bool:
    return bool(tags.get(_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK or tags.get(_OLD_SUBFILE_TYPE) == 2)
