"""Puts the loopback guard, and any fault, in every Python process that a test starts."""

import gc
import runpy
from pathlib import Path

gc.set_threshold(50_000)  # these processes mostly import, which makes no garbage
for name in ("loopback.py", "faults.py"):
    runpy.run_path(str(Path(__file__).parent.parent / name))["install"]()
