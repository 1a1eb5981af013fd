"""The sources of boxes, masks and keypoints, a module each. `source` has what they share."""

from foldpack.planning.sources.annotated.coco import CocoSource
from foldpack.planning.sources.annotated.cvat import CvatSource
from foldpack.planning.sources.annotated.labelme import LabelMeSource
from foldpack.planning.sources.annotated.mask_files import MaskSource
from foldpack.planning.sources.annotated.object_tables import ObjectTableSource
from foldpack.planning.sources.annotated.voc import VocSource
from foldpack.planning.sources.annotated.yolo import YoloSource
from foldpack.planning.sources.protocol import Source

KINDS: tuple[type[Source], ...] = (
    MaskSource,
    CocoSource,
    YoloSource,
    VocSource,
    CvatSource,
    LabelMeSource,
    ObjectTableSource,
)
