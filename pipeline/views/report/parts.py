"""What our HTML pages are made of: a template, and small pictures of records to embed."""

import base64
import io
from importlib import resources
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from foldpack.records import images, wording
from foldpack.records.images.picture import as_image
from foldpack.records.options import ImageOptions, Limits
from foldpack.views.overlay import drawn
from foldpack.views.stored import Shown, StoredVersion

Thumbnail = dict[str, str]  # name, label, split, and the `source` of a picture that can be read


def thumbnails(version: StoredVersion, rows: pd.DataFrame, side: int, fit: str) -> list[Thumbnail]:
    """One for each row of the index, or none if the records hold no images."""
    fit = "pad" if version.annotation.spatial else fit
    return [thumbnail(one, side, fit) for one in version.read(rows)] if version.has_images else []


def thumbnail(shown: Shown, side: int, fit: str) -> Thumbnail:
    caption = {"name": shown.name, "label": shown.label, "split": shown.split}
    options = ImageOptions(size=(side, side), fit=fit)  # which decodes a JPEG at a small scale
    try:
        picture = images.decode_legibly(shown.file(), options, Limits.max_pixels)
    except images.BadImage:
        return caption | {"source": ""}
    small = as_image(picture.pixels).convert("RGB")
    if shown.shapes and fit != "crop":  # they are shares of the image, without its padding
        inside: Any = tuple(map(round, picture.geometry.boxes([0, 0, *picture.geometry.source])[0]))
        small.paste(drawn(small.crop(inside), shown.shapes), inside)
    return caption | {"source": data_address(small, quality=75)}


def data_address(image: Image.Image, quality: int) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def template(package: str) -> jinja2.Template:
    """A package's page.html, with the report's style and parts, and with all text escaped."""
    folders = [str(resources.files(name)) for name in (package, "foldpack.views.report")]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        n="{:,}".format,
        share=lambda part: f"{part:.1%}" if part >= 0.001 else "<0.1%",
        size=wording.byte_size,
        counted=wording.counted,
        some=wording.listed,
    )
    return environment.get_template("page.html")
