"""Write the pins anew: `python -m tests.golden.make_pins [contents] [order]`.

Run this only with a release of foldpack installed. The pins say what users already have, so
pins made from unreleased code would prove nothing.
"""

import sys
import tempfile
from pathlib import Path

from tests.golden import pinning
from tests.golden.cases import CASES
from tests.golden.observing import observe


def main(parts):
    orders = {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            contents, orders[name] = observe(name, Path(folder))
        if "contents" in parts:
            pinning.write(name, contents)
    if "order" in parts:
        pinning.write("order", {name: o for name, o in orders.items() if any(o.values())})


if __name__ == "__main__":
    main(sys.argv[1:] or ["contents", "order"])
