"""The ways in which a copy is made from a photo."""

from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from benchmarks.copies.photos import opened, saved


def _crop(share):
    """Keeps `share` of each side, from a random place."""

    def crop(image, random):
        width, height = round(image.width * share), round(image.height * share)
        left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
        return image.crop((left, top, left + width, top + height))

    return crop


def _caption(image, random):
    """The same words on every copy, across a band that hides a seventh of it."""
    image = image.copy()
    draw, band = ImageDraw.Draw(image), image.height // 7
    draw.rectangle((0, image.height - band, image.width, image.height), fill="black")
    font = ImageFont.load_default(max(1, min(band * 0.6, image.width / 13)))
    middle = image.width / 2, image.height - band / 2
    draw.text(middle, "www.example.org © 2024", "white", font, anchor="mm")
    return image


def _recolour(image, random):
    red, green, blue = ImageEnhance.Color(image).enhance(0.6).split()
    return Image.merge("RGB", (blue, red, green))


EIGHT = {
    "half size": lambda image, _: image.resize((image.width // 2, image.height // 2)),
    "mirror": lambda image, _: ImageOps.mirror(image),
    "90° turn": lambda image, _: image.rotate(90, expand=True),
    "7° tilt": lambda image, _: image.rotate(7, Image.Resampling.BICUBIC),
    "brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.3),
    "caption": _caption,
    "80% crop": _crop(0.8),
    "60% crop": _crop(0.6),
}
PLAIN = {
    "squashed": lambda image, _: image.resize((224, 160)),
    "recompressed": lambda image, _: opened(saved(image, 30)),
    "grey": lambda image, _: image.convert("L"),
}
FURTHER = {
    "padded": lambda image, _: ImageOps.expand(image, max(image.size) // 6, "white"),
    "recoloured": _recolour,
    "mirror, crop, stretch": lambda image, random: ImageOps.mirror(
        _crop(0.8)(image, random)
    ).resize((image.width, image.height * 4 // 3)),
}
