"""Image codecs: any ordinary image in, upright 8-bit sRGB out, or a scan at 16 bits."""

from foldpack.records.images.decoding import decode, decode_legibly, decode_whole, fitted
from foldpack.records.images.encoding import dimensions, encode, to_array
from foldpack.records.images.faults import BadImage
from foldpack.records.images.formats import sniff
from foldpack.records.images.picture import Picture
from foldpack.records.images.revisions import libraries
from foldpack.records.images.similarity import fingerprint
from foldpack.records.images.variation import vary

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
