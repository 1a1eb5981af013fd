"""What a version may use beyond format 1. A version that uses any of it is format 2.

Its manifest lists their names under `uses`, and a foldpack that doesn't know one refuses the
version by that name. So the next addition needs a line here, and no new format number.
"""

from collections.abc import Callable
from typing import Any

# Whether a manifest uses each. A name is stored, so it never changes.
ADDITIONS: dict[str, Callable[[Any], bool]] = {
    "edited duplicates": lambda manifest: manifest.options.folds.duplicates == "edited",
}
