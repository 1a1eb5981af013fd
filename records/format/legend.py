"""What a source says of its objects besides their classes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Legend:
    keypoints: tuple[str, ...] = ()  # their names, in the order in which each object has them
    mirrored: tuple[int, ...] = ()  # the keypoint that each becomes in a mirror; () if unknown
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's own, by class
