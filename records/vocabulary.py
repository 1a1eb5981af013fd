"""What people usually call their files, columns and splits."""

import re
import unicodedata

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


def _one_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_COLUMNS = _one_of(
    "image images img imageid imgid imagename imgname imagepath imgpath imagefile imgfile "
    "imagefilename imagefilepath imageuri imageindex file files filename filenames fname fileid "
    "filepath filepaths path paths relativepath uri photo photoid picture"
)
ID_COLUMNS = _one_of("id idcode name uid uuid guid key sampleid isicid")
LABEL_COLUMNS = _one_of(
    "label labels labelid labelname labelidx labelindex class classes classid classname classidx "
    "classindex classlabel target targets category categories categoryid categoryname y "
    "groundtruth tag tags diagnosis dx breed species"
)
# Facts about a file, which are never its label.
FILE_COLUMNS = _one_of("width height imagewidth imageheight channels filesize url md5 sha256")
OTHER_AXIS = {"y": "x", "dx": "dy"}  # of the usual labels that are also coordinates
# What Label Studio adds to each row that it exports.
LABELLING_COLUMNS = _one_of("annotator annotationid createdat updatedat leadtime")
_FOLD_COLUMN = re.compile(r"(k|cv|s|g)?folds?(id|idx|index|no|num|number)?\d*")
_GROUP_COLUMN = re.compile(
    r"(patient|subject|person|participant|lesion|study|case|series|slide|video|session|sequence"
    r"|user|group)(id|uid|instanceuid|no|number)|patient|subject|participant"
)
SPLIT_COLUMNS = _one_of("split splits set subset partition usage")
SPLIT_SWITCHES = {  # a column's name -> the splits of its 0 and its 1
    "isvalid": ("train", "val"),
    "isval": ("train", "val"),
    "istest": ("train", "test"),
    "istrain": ("test", "train"),
}

_COMPANIONS = _one_of("mask masks label labels annotation annotations segmentations groundtruth gt")


def key(column: str) -> str:
    """A column's name without case, punctuation or a remark in brackets."""
    plain = unicodedata.normalize("NFKC", column).casefold()
    return re.sub(r"\([^()]*\)|[\W_]", "", plain)


def is_fold_column(column: str) -> bool:
    return bool(_FOLD_COLUMN.fullmatch(key(column)))


def is_group_column(column: str) -> bool:
    return bool(_GROUP_COLUMN.fullmatch(key(column)))


def is_container(folder: str) -> bool:
    """Whether a folder's name says only that it holds images, and so can't be a class."""
    return bool(re.search(r"(^|[\W_]|jpeg)(images|imgs)$|^(img|data)$", folder.lower()))


def is_companion(folder: str) -> bool:
    """Whether a folder beside one of images would hold something about them, such as masks."""
    return key(folder) in _COMPANIONS


def is_fold_name(folder: str) -> bool:
    return bool(re.fullmatch(r"fold[ _-]?[0-9]{1,4}", folder, re.IGNORECASE))


def says_no_class(folder: str) -> bool:
    """Whether a folder is named as a split, a fold, or a mere holder of images."""
    return bool(folder_split(folder)) or is_fold_name(folder) or is_container(folder)


def split_in(path: str) -> str:
    """The innermost split among a path's folders, since the outer ones may be anything."""
    return next(filter(None, map(folder_split, reversed(path.split("/")[:-1]))), "")
