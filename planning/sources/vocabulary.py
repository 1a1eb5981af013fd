"""What people usually call their files, columns and splits."""

import re
import unicodedata


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_EXTENSIONS = _words(
    "jpg jpeg jpe jfif mpo png apng webp gif bmp tif tiff avif heic heif ppm pgm pbm pnm"
)
DICOM_ENDING = r"(?i)\.(?:dcm|dicom)$"
IMAGE_COLUMNS = _words(
    "image images img imageid imgid imagename imgname imagepath imgpath imagefile imgfile "
    "imagefilename imagefilepath imageuri imageindex file files filename filenames fname fileid "
    "filepath filepaths path paths relativepath uri photo photoid picture"
)
ID_COLUMNS = _words("id idcode name uid uuid guid key sampleid isicid")
LABEL_COLUMNS = _words(
    "label labels labelid labelname labelidx labelindex class classes classid classname classidx "
    "classindex classlabel target targets category categories categoryid categoryname y "
    "groundtruth tag tags diagnosis dx breed species"
)
# Facts about a file, which are never its label.
FILE_COLUMNS = _words("width height imagewidth imageheight channels filesize url md5 sha256")
OTHER_AXIS = {"y": "x", "dx": "dy"}  # of the usual labels that are also coordinates
# What Label Studio adds to each row that it exports.
LABELLING_COLUMNS = _words("annotator annotationid createdat updatedat leadtime")
_FOLD_COLUMN = re.compile(r"(k|cv|s|g)?folds?(id|idx|index|no|num|number)?\d*")
_GROUP_COLUMN = re.compile(
    r"(patient|subject|person|participant|lesion|study|case|series|slide|video|session|sequence"
    r"|user|group)(id|uid|instanceuid|no|number)|patient|subject|participant"
)
SPLIT_COLUMNS = _words("split splits set subset partition usage")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COMPANIONS = _words("mask masks label labels annotation annotations segmentations groundtruth gt")
_FILLERS = _words("set data dataset split seg image images img imgs jpg jpeg png photos")


def is_image_name(text: str) -> bool:
    stem, _, extension = text.rpartition(".")
    return bool(stem) and extension.lower() in IMAGE_EXTENSIONS


def is_dicom_name(text: str) -> bool:
    return bool(re.search(DICOM_ENDING, text[-6:]))


def names_an_image(text: str) -> bool:
    return is_image_name(text) or is_dicom_name(text)


def key(column: str) -> str:
    """A column's name without case, punctuation or a remark in brackets."""
    plain = unicodedata.normalize("NFKC", column).casefold()
    return re.sub(r"\([^()]*\)|[\W_]", "", plain)


def is_fold_column(column: str) -> bool:
    return bool(_FOLD_COLUMN.fullmatch(key(column)))


def is_group_column(column: str) -> bool:
    return bool(_GROUP_COLUMN.fullmatch(key(column)))


def usual_split(word: str) -> str | None:
    """Return train, val or test for a word that means one of them."""
    return _SPLITS.get(word.lower())


def _telling_words(folder: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", folder.lower()) if word not in _FILLERS]


def folder_split(folder: str) -> str | None:
    """The split that a folder such as Train, valid or test_images holds."""
    words = _telling_words(folder)
    return usual_split(words[0]) if len(words) == 1 else None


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
