"""What people usually call their files, columns and splits."""

import re
import unicodedata

from foldpack.records.usual_names import (
    DICOM_ENDING,
    IMAGE_EXTENSIONS,
    folder_split,
    is_dicom_name,
    is_image_name,
    names_an_image,
    split_named,
    usual_split,
)

__all__ = ["DICOM_ENDING", "IMAGE_EXTENSIONS", "folder_split", "is_dicom_name", "is_image_name"]
__all__ += ["names_an_image", "split_named", "usual_split"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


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
SPLIT_SWITCHES = {  # a column's name -> the splits of its 0 and its 1
    "isvalid": ("train", "val"),
    "isval": ("train", "val"),
    "istest": ("train", "test"),
    "istrain": ("test", "train"),
}

_COMPANIONS = _words("mask masks label labels annotation annotations segmentations groundtruth gt")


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
