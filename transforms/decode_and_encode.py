"""The stages DecodeImage and EncodeJpeg."""

from collections.abc import Iterable, Iterator

import apache_beam as beam

from foldpack.planning.shards.decoding import decode_piece
from foldpack.planning.shards.elements import EncodedImage, Item, Piece
from foldpack.records import images
from foldpack.transforms.wiring import JobFn, Stage


class Decode(JobFn):
    def process(self, piece: Piece) -> Iterator[Item]:
        with self.naming_any_rival():
            yield from decode_piece(
                piece, self.job.options.images, self.job.options.limits.max_pixels
            )


class Encode(JobFn):
    def process(self, item: Item) -> Iterable[Item]:
        if isinstance(picture := item.content, images.Picture):
            data = images.encode(picture, self.job.options.images)
            encoded = EncodedImage(data, picture.height, picture.width)
            item = Item(item.batch, item.placement, encoded, item.sha256, item.decoded)
        return (item,)


class DecodeImage(Stage):
    """Reads each piece's images and decodes them, upright and resized.

    A bad image travels on as a reject, and one that the previous version holds isn't decoded.
    """

    def expand(self, pieces: beam.PCollection) -> beam.PCollection:
        return pieces | "Decode" >> Decode(self.job).step()


class EncodeJpeg(Stage):
    """Encodes each decoded image: as JPEG, unless the job's `encoding` says otherwise."""

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return items | "Encode" >> Encode(self.job).step()
