"""`foldpack.open`, and the dataset that it returns, which can show itself and score a model."""

import html
import math
import os
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.reading import dataset, selection
from foldpack.records.versions import finding

if TYPE_CHECKING:
    from PIL.Image import Image

    from foldpack.views.scoring import Score
    from foldpack.views.scoring.predictions import Given

_MOST_SHOWN = 1024


def open_dataset(path: str | os.PathLike[str], *, tag: str | None = None) -> "Dataset":
    """Open an output's newest version, the one with a `tag`, or one such as "out/v0003"."""
    folder = storage.normalise(path)
    if tag is not None:
        folder = finding.version_folder(folder, finding.named_version(folder, str(tag)))
    return Dataset(finding.require_version(folder))


class Dataset(dataset.VersionReader):
    __doc__ = dataset.VersionReader.__doc__

    def show(
        self,
        split: selection.Splits = None,
        *,
        classes: str | int | Iterable[str | int] = (),
        ids: str | Iterable[str] = (),
        count: int = 9,
        augment: bool = False,
        seed: int = 0,
    ) -> "Image":
        """Return a labelled grid as a Pillow image, which a notebook displays.

        `classes` are names or ids. `ids` are the names of the very images to show.
        `augment=True` shows what `load(augment=True)` trains on, and needs TensorFlow.
        """
        from foldpack.views.preview import Choice, preview
        from foldpack.views.stored import Subject

        names = [ids] if isinstance(ids, str) else list(map(str, ids))
        count = len(names) or count
        if not selection.is_whole(count, 1) or count > _MOST_SHOWN:
            raise InputError(f"count can't be {count!r}: give 1 to {_MOST_SHOWN}")
        splits = () if split is None else selection.choose(self.manifest, split)
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            classes = [classes]
        by_id: dict[object, str] = dict(enumerate(self.classes))
        asked = [by_id.get(one, str(one)) for one in classes]
        choice = Choice(count, splits, asked, abs(seed), names)
        return preview(Subject(self.path), choice, math.ceil(math.sqrt(count)), augment)[0]

    def score(
        self, predictions: "Given", other: "Given | None" = None, *, split: selection.Splits = None
    ) -> "Score":
        """Score out-of-fold predictions, for each fold and overall, with 95% intervals.

        Give a table's path, a DataFrame, or a dict from ids to predictions. A table has the column
        image_name, and either a column prediction or a column of scores named after each class.
        `other` is compared with them. `split` chooses some folds, or another labelled split.
        """
        if not find_spec("sklearn"):
            raise InputError("scoring needs an extra: pip install 'foldpack[score]'")
        from foldpack.views.scoring import score
        from foldpack.views.stored import StoredVersion

        given = [predictions] if other is None else [predictions, other]
        return score(StoredVersion(self.path), given, split)

    def _repr_html_(self) -> str:
        from foldpack.views.report.parts import data_address

        heading = f"<pre>{html.escape(repr(self))}</pre>"
        try:
            source = data_address(self.show(), quality=85)
        except InputError:  # the records hold no image
            return heading
        except FoldpackError as error:
            return f"{heading}<pre>{html.escape(str(error))}</pre>"
        style = "width:680px;max-width:100%"
        return f'{heading}<img alt="A sample of the records" style="{style}" src="{source}">'
