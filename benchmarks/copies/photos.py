"""The photos that copies are planted among."""

import io

from PIL import Image, ImageOps


def load(folder, tiles=1):
    """Each photo's bytes by name. With `tiles`, each is cut into that many a side."""
    files = sorted(f for f in folder.rglob("*") if f.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if tiles == 1:
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}
    found = {}
    for file in files:
        image = opened(file.read_bytes())
        image.thumbnail((512 * tiles, 512 * tiles))
        width, height = image.width // tiles, image.height // tiles
        for number in range(tiles**2):
            left, top = number % tiles * width, number // tiles * height
            tile = image.crop((left, top, left + width, top + height))
            found[f"{file.relative_to(folder)}#{number}"] = saved(tile, 90)
    return found


def opened(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def saved(image, quality=75):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()
