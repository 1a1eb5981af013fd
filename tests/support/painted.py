"""Objects painted in their own colours, so that the pixels say where each one went.

An object is a rectangle. Its two keypoints, a left and a right one, lie within it.
"""

import numpy as np

from tests.support.annotated import CLASSES

_CHANNEL = dict(zip(CLASSES, (0, 1), strict=True))  # a cat is red and a dog is green


def picture(size, objects):
    """A blue patch marks the side that starts as each object's left."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for label, (left, top, right, bottom) in objects:
        pixels[top:bottom, left:right, _CHANNEL[label]] = 255
        pixels[top:bottom, left : (left + right) // 2, 2] = 255
    return pixels


def keypoints(box):
    left, top, right, bottom = box
    y = (3 * top + bottom) / 4
    return [(3 * left + right) / 4, y, 2, (left + 3 * right) / 4, y, 2]


def pixels_of(image, label):
    """By which colour is the stronger, since augmentation makes them paler."""
    own, other = (image[..., at].astype(int) for at in (_CHANNEL[label], 1 - _CHANNEL[label]))
    return (own > 120) & (own - other > 30)


def is_blue(pixel):
    return int(pixel[2]) - int(min(pixel[:2])) > 50


def is_near(mask, other, slack):
    """Whether each has a pixel within `slack` of every pixel of the other."""

    def grown(bitmap):
        windows = np.lib.stride_tricks.sliding_window_view
        return windows(np.pad(bitmap, slack), (2 * slack + 1,) * 2).any(axis=(2, 3))

    mask, other = np.asarray(mask, bool), np.asarray(other, bool)
    return not (mask & ~grown(other)).any() and not (other & ~grown(mask)).any()


def check(image, labels, boxes, masks=None, points=None, mirrored=None, slack=1):
    """Every object is where its colour is, and no colour is left without an object.

    Return how many were large enough to judge. `mirrored` says if left and right have swapped.
    """
    judged = 0
    for label in CLASSES:
        ys, xs = np.nonzero(found := pixels_of(image, label))
        if label not in labels:
            assert not len(xs) or min(np.ptp(xs), np.ptp(ys)) < slack
            continue
        at = list(labels).index(label)
        if min(np.subtract(boxes[at][2:], boxes[at][:2])) <= 2 * slack:  # a crop left a sliver
            continue
        judged += 1
        bounds = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
        assert np.abs(np.subtract(boxes[at], bounds)).max() <= slack
        assert masks is None or is_near(masks[at], found, slack)
        for side, (x, y, seen) in enumerate(() if points is None else points[at]):
            if seen:
                pixel = min(int(y), len(image) - 1), min(int(x), image.shape[1] - 1)
                assert found[pixel]
                assert mirrored is None or is_blue(image[pixel]) == (side == mirrored)
    return judged
