"""The image sets that the benchmarks convert: folders that hold train.csv and images/."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tests.support.pictures import saved, scene

PHOTOS = 21_397
_CLASS_SHARES = (0.05, 0.10, 0.11, 0.62, 0.12)
_PHOTO = (800, 600)


def distinct(jpeg: bytes, number: int) -> bytes:
    """Another picture with the same detail, and so no copy: its 16 tiles in another order."""
    tiles = _tiles(jpeg)[np.random.default_rng(number).permutation(16)]
    rows = tiles.reshape(4, 4, *tiles.shape[1:]).swapaxes(1, 2)
    return saved(rows.reshape(4 * tiles.shape[1], -1, 3), quality=90)


@lru_cache(maxsize=200)
def _tiles(jpeg: bytes) -> np.ndarray:
    pixels = np.asarray(_open(jpeg))
    height, width = pixels.shape[0] // 4, pixels.shape[1] // 4
    grid = pixels[: 4 * height, : 4 * width].reshape(4, height, 4, width, 3)
    return grid.swapaxes(1, 2).reshape(16, height, width, 3)


def write_table(path: Path, labels: Sequence[int]) -> None:
    path.write_text("image_id,label\n" + "".join(f"{n}.jpg,{x}\n" for n, x in enumerate(labels)))


def labels_for(count: int) -> list[int]:
    return np.random.default_rng(0).choice(5, count, p=_CLASS_SHARES).tolist()


def write_coco(path: Path, count: int, corners: int = 0) -> None:
    """Seven objects of 80 uneven classes in each photo, with outlines if they have `corners`."""
    random, odds = np.random.default_rng(0), 1 / np.arange(1, 81)
    sides = dict(zip(("width", "height"), _PHOTO, strict=True))
    head = {
        "images": [{"id": n, "file_name": f"{n}.jpg", **sides} for n in range(count)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, 81)],
    }
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    circle = (np.stack([np.cos(turns), np.sin(turns)], axis=1) + 1) / 2
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for number, id_ in enumerate(random.choice(80, 7 * count, p=odds / odds.sum()).tolist()):
            box = random.uniform((0, 0, 10, 10), (500, 350, 300, 250)).round(2)
            one = {"id": number, "image_id": number // 7, "category_id": id_ + 1, "iscrowd": 0}
            one["bbox"] = box.tolist()
            if corners:
                one["segmentation"] = [(box[:2] + circle * box[2:]).round(2).ravel().tolist()]
            file.write(", " * bool(number) + json.dumps(one))
        file.write("]}")


@dataclass
class Workloads:
    folder: Path  # sets are made here when first asked for, and kept
    originals: Path | None  # real photos to make them from

    @cached_property
    def _photos(self) -> list[bytes]:
        if self.originals is None:
            return [saved(scene(*_PHOTO, seed), quality=90) for seed in range(16)]
        found = [path.read_bytes() for path in sorted(self.originals.rglob("*.jp*g"))[:200]]
        if not found:
            raise SystemExit(f"error: {self.originals} holds no .jpg file")
        return [
            data if _open(data).size == _PHOTO else saved(ImageOps.fit(_open(data), _PHOTO))
            for data in found
        ]

    def photos(self, count: int) -> Path:
        return self._made(f"photos-{count}", count, lambda: self._photos)

    def large(self, count: int, tiles: int) -> Path:
        """4000×3000 mosaics of `tiles` × `tiles` photos. With 5 none is enlarged."""

        def mosaic(first: int) -> bytes:
            canvas = Image.new("RGB", (_PHOTO[0] * tiles, _PHOTO[1] * tiles))
            for at in range(tiles**2):
                tile = _open(self._photos[(first + at) % len(self._photos)])
                canvas.paste(tile, (at % tiles * _PHOTO[0], at // tiles * _PHOTO[1]))
            return saved(canvas.resize((4000, 3000), Image.Resampling.BICUBIC), quality=90)

        return self._made(f"large{tiles}-{count}", count, lambda: [*map(mosaic, range(8))])

    def huge(self, count: int, side: int) -> Path:
        """Square RGBA PNGs."""
        folder = self.folder / ("real" if self.originals else "generated") / f"rgba{side}-{count}"
        if not (folder / "train.csv").exists():
            (folder / "images").mkdir(parents=True, exist_ok=True)
            for number in range(count):
                picture = _open(self._photos[number % len(self._photos)])
                picture.putalpha(Image.linear_gradient("L").resize(picture.size))
                picture = picture.resize((side, side), Image.Resampling.NEAREST)
                picture.save(folder / "images" / f"{number}.jpg", "PNG", compress_level=1)
            write_table(folder / "train.csv", [0] * count)
        return folder

    def shrunk(self, count: int, size: tuple[int, int]) -> Path:
        def pictures() -> list[bytes]:
            return [saved(ImageOps.fit(_open(data), size), quality=90) for data in self._photos]

        return self._made(f"{size[0]}x{size[1]}-{count}", count, pictures)

    def linked(self, count: int, links: int = 10) -> Path:
        """Images of 32×32, each under `links` names. So every row is in a set of duplicates."""
        folder = self.folder / ("real" if self.originals else "generated") / f"linked-{count}"
        if not (folder / "train.csv").exists():
            (folder / "images").mkdir(parents=True, exist_ok=True)
            found = [saved(ImageOps.fit(_open(one), (32, 32)), quality=90) for one in self._photos]
            for first in range(0, count, links):
                path = folder / "images" / f"{first}.jpg"
                path.write_bytes(distinct(found[first // links % len(found)], first))
                for number in range(first + 1, min(first + links, count)):
                    os.link(path, f"{folder}/images/{number}.jpg")
            write_table(folder / "train.csv", np.repeat(labels_for(count), links)[:count].tolist())
        return _warmed(folder)

    def _made(self, name: str, count: int, pictures: Callable[[], list[bytes]]) -> Path:
        folder = self.folder / ("real" if self.originals else "generated") / name
        if not (folder / "train.csv").exists():
            (folder / "images").mkdir(parents=True, exist_ok=True)
            found = pictures()
            for number in range(count):
                with open(f"{folder}/images/{number}.jpg", "wb") as file:
                    file.write(distinct(found[number % len(found)], number))
            write_table(folder / "train.csv", labels_for(count))
        return _warmed(folder)


def _warmed(folder: Path) -> Path:
    """Read every image, so that no trial finds a colder cache."""
    for path in (folder / "images").iterdir():
        path.read_bytes()
    return folder


def zipped(folder: Path) -> Path:
    """A set's zip, deflated as Kaggle's are. It's made when first asked for, and kept."""
    if not (path := folder.with_name(f"{folder.name}.zip")).exists():
        with zipfile.ZipFile(
            partial := path.with_suffix(".tmp"), "w", zipfile.ZIP_DEFLATED
        ) as made:
            for file in (folder / "train.csv", *sorted((folder / "images").iterdir())):
                made.write(file, file.relative_to(folder))
        partial.rename(path)
    return _cached(path)


def as_parquet(folder: Path) -> Path:
    """A set as the `datasets` library writes it: row groups of 100 images, files of 500 MB."""
    import datasets

    if not (path := folder.with_name(f"{folder.name}-parquet")).exists():
        labels = dict(line.split(",") for line in (folder / "train.csv").read_text().split()[1:])
        names, partial = list(labels), path.with_suffix(".tmp")
        files = 1 + sum((folder / "images" / name).stat().st_size for name in names) // 500_000_000
        kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(len(_CLASS_SHARES))}
        datasets.disable_progress_bars()
        for number in range(files):
            part = names[number::files]
            cells = [{"bytes": (folder / "images" / n).read_bytes(), "path": n} for n in part]
            columns = {"image": cells, "label": [int(labels[name]) for name in part]}
            made = datasets.Dataset.from_dict(columns, datasets.Features(kinds))
            made.to_parquet(partial / f"train-{number:05d}-of-{files:05d}.parquet", batch_size=100)
        partial.rename(path)
    for file in path.iterdir():
        _cached(file)
    return path


def _cached(path: Path) -> Path:
    with path.open("rb") as stream:  # so that no trial finds a colder cache
        while stream.read(1 << 24):
            pass
    return path


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")
