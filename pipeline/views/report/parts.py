"""What our HTML pages are made of: a template, and small pictures of records to embed."""

import base64
import io
from dataclasses import dataclass
from importlib import resources

import jinja2
import pandas as pd

from foldpack.records import images, wording
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.images.picture import as_image
from foldpack.records.options import ImageOptions, Limits
from foldpack.views.overlay import drawn
from foldpack.views.stored import StoredVersion


@dataclass(frozen=True)
class Thumbnail:
    source: str  # a data: address, or nothing if the image can't be read
    name: str
    label: str
    split: str


def thumbnails(
    version: StoredVersion, chosen: pd.DataFrame, side: int, fit: str
) -> list[Thumbnail]:
    """One for each row of the index, or none if the records hold no images."""
    if not version.layouts:
        return []
    fit = "pad" if version.annotation.spatial else fit
    options = ImageOptions(size=(side, side), fit=fit)  # which decodes a JPEG at a small scale
    details = zip(chosen["image_name"], chosen["label"], chosen["split"], strict=True)
    return [
        Thumbnail(data_address(image, options, shapes), name, version.label_text(label), split)
        for (image, shapes), (name, label, split) in zip(
            version.images_and_shapes(chosen), details, strict=True
        )
    ]


def data_address(
    image: bytes | images.BadImage, options: ImageOptions, shapes: StoredShapes | None = None
) -> str:
    if isinstance(image, images.BadImage):
        return ""
    try:
        picture = images.decode_legibly(image, options, Limits().max_pixels)
    except images.BadImage:
        return ""
    small = as_image(picture.pixels)
    if shapes:  # which are shares of the image, without its padding
        left, top, right, bottom = map(
            round, picture.geometry.boxes([0, 0, *picture.geometry.source])[0]
        )
        small = small.convert("RGB")
        small.paste(drawn(small.crop((left, top, right, bottom)), shapes), (left, top))
    small.save(file := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def template(package: str) -> jinja2.Template:
    """A package's page.html, with the report's style and parts, and with all text escaped."""

    def read(name: str) -> str:
        folder = resources.files(package if name == "page.html" else "foldpack.views.report")
        return folder.joinpath(name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        n="{:,}".format,
        share=_share,
        size=wording.byte_size,
        counted=wording.counted,
        some=wording.listed,
    )
    return environment.get_template("page.html")


def _share(part: float) -> str:
    return f"{part:.1%}" if part >= 0.001 else "<0.1%"
