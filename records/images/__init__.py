"""Image codecs: any ordinary image in, upright 8-bit sRGB out, or a scan at 16 bits.

Names load on first use, so that `sniff` and `BadImage` cost neither NumPy nor Pillow.
"""

from functools import partial
from typing import TYPE_CHECKING

from foldpack.records import lazy

if TYPE_CHECKING:
    from foldpack.records.images.decoding import decode, decode_legibly, decode_whole, fitted
    from foldpack.records.images.encoding import dimensions, encode, to_array
    from foldpack.records.images.faults import BadImage
    from foldpack.records.images.formats import sniff
    from foldpack.records.images.picture import Picture
    from foldpack.records.images.revisions import libraries
    from foldpack.records.images.similarity import fingerprint
    from foldpack.records.images.variation import vary
else:
    __getattr__ = partial(lazy.attribute, __name__)

__all__ = [
    "BadImage",
    "Picture",
    "decode",
    "decode_legibly",
    "decode_whole",
    "dimensions",
    "encode",
    "fingerprint",
    "fitted",
    "libraries",
    "sniff",
    "to_array",
    "vary",
]
