"""What people call image files and splits. Sources and readers share these lists."""

import re

_PICTURES = "jpg jpeg jpe jfif mpo png apng webp gif bmp tif tiff avif heic heif ppm pgm pbm pnm"
IMAGE_EXTENSIONS = frozenset(_PICTURES.split())
DICOM_ENDING = r"(?i)\.(?:dcm|dicom)$"

_MAIN_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Hugging Face's other names. They stay as spelled, since a source may have val and test besides.
OTHER_TESTS = ("eval", "evaluation")
SPLITS = _MAIN_SPLITS | {name: name for name in ("dev", "xval", *OTHER_TESTS)}
# Words that say nothing more in the name of a split's folder.
_FILLER = re.compile(
    r"(data)?(set)?|split|seg|partial|im(age|g)s?|jpe?g|png|photos|tfrec(ord)?s?|records?|shards?|x"
)


def is_image_name(text: str) -> bool:
    stem, _, extension = text.rpartition(".")
    return bool(stem) and extension.lower() in IMAGE_EXTENSIONS


def is_dicom_name(text: str) -> bool:
    return bool(re.search(DICOM_ENDING, text[-6:]))


def names_an_image(text: str) -> bool:
    return is_image_name(text) or is_dicom_name(text)


def usual_split(word: str) -> str | None:
    """The split that a word such as Train or valid stands for."""
    return SPLITS.get(word.lower())


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def folder_split(folder: str) -> str | None:
    """The split that a folder such as test_images holds, as my_test_project doesn't."""
    words = [word for word in _words(folder) if not _FILLER.fullmatch(word)]
    return usual_split(words[0]) if len(words) == 1 else None


def split_named(text: str) -> str:
    """The split, if the text names just one among other words. Beside test, dev names none."""
    words = _words(text)
    found = {_MAIN_SPLITS[word] for word in words if word in _MAIN_SPLITS}
    found = found or {word for word in words if word in SPLITS}
    return found.pop() if len(found) == 1 else ""
