"""`foldpack.open`, and the dataset that it returns, which can show itself in a notebook."""

import base64
import html
import io
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from foldpack.records import storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.reading import dataset, selection
from foldpack.records.versions import finding

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_SHOWN = 1024


def open_dataset(path: str | os.PathLike[str]) -> "Dataset":
    """Open the newest version in an output folder, or one version such as "out/v0003"."""
    return Dataset(finding.require_version(storage.normalise(path)))


class Dataset(dataset.VersionReader):
    __doc__ = dataset.VersionReader.__doc__

    def show(
        self,
        split: selection.Splits = None,
        *,
        classes: str | int | Iterable[str | int] = (),
        count: int = 9,
        augment: bool = False,
        seed: int = 0,
    ) -> "Image":
        """Return a labelled grid as a Pillow image, which a notebook displays.

        `classes` are names or ids. `augment=True` shows what `load(augment=True)` trains on,
        and needs TensorFlow.
        """
        from foldpack.views.preview import preview
        from foldpack.views.sampling import Choice
        from foldpack.views.subject import Subject

        if not selection.is_whole(count, 1) or count > _MOST_SHOWN:
            raise InputError(f"count can't be {count!r}: give 1 to {_MOST_SHOWN}")
        splits = () if split is None else selection.choose(self.manifest, split)
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            classes = [classes]
        asked = [self._class_name(one) for one in classes]
        choice = Choice(count, splits, asked, abs(seed))
        return preview(Subject.at(self.path), choice, math.ceil(math.sqrt(count)), augment)[0]

    def _class_name(self, asked: object) -> str:
        known = self.manifest.classes
        is_id = selection.is_whole(asked, 0) and int(str(asked)) < len(known)
        return known[int(str(asked))] if is_id else str(asked)

    def _repr_html_(self) -> str:
        heading = f"<pre>{html.escape(repr(self))}</pre>"
        try:
            self.show().save(file := io.BytesIO(), "JPEG", quality=85)
        except InputError:  # the records hold no image
            return heading
        except FoldpackError as error:
            return f"{heading}<pre>{html.escape(str(error))}</pre>"
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        style = "width:680px;max-width:100%"
        return f'{heading}<img alt="A sample of the records" style="{style}" src="{source}">'
