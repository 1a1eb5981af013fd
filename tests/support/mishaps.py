"""Bad luck that befalls files."""

import contextlib
import os
from unittest import mock

from foldpack.planning.shards import ordering


def flip_a_byte(file, at=-100, quietly=True):
    """Quietly, as a failing disk does it: the file's time stays. Otherwise the time moves on."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)
    later = 0 if quietly else 3600 * 10**9
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + later))


@contextlib.contextmanager
def swapped_while_converting(contents):
    """Give files other contents, or with None remove them, from the plan to the block's end."""
    originals, save = {file: file.read_bytes() for file in contents}, ordering.save_plan

    def swap(*arguments):
        save(*arguments)
        for file, content in contents.items():
            file.unlink() if content is None else file.write_bytes(content)

    with mock.patch.object(ordering, "save_plan", swap):
        yield
    for file, content in originals.items():
        file.write_bytes(content)
