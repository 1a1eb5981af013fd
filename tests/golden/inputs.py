"""Generated sources. Apart from the JPEGs, their bytes depend on no library's version."""

import hashlib
import io
import struct
import zlib

import numpy as np
from PIL import Image

ORIENTATION = 0x0112


def pixels(seed, width=24, height=18):
    """A blend of 4 x 4 random colours, so that any turn, flip or crop shows."""
    colours = np.frombuffer(hashlib.shake_128(str(seed).encode()).digest(48), np.uint8)
    down, across = (
        np.maximum(0, side - 1 - abs(3 * np.arange(side)[:, None] - (side - 1) * np.arange(4)))
        for side in (height, width)
    )
    blend = np.einsum("yi,xj,ijc->yxc", down, across, colours.reshape(4, 4, 3).astype(int))
    return (blend // ((height - 1) * (width - 1))).astype(np.uint8)


def png(array, orientation=None):
    """Uncompressed and put together here, as an encoder's bytes change with its version."""
    rows = b"".join(b"\0" + row.tobytes() for row in array)
    block = struct.pack("<BHH", 1, len(rows), len(rows) ^ 0xFFFF) + rows
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", array.shape[1], array.shape[0], 8, 2, 0, 0, 0)]
    if orientation:
        chunks += [b"eXIfMM" + struct.pack(">HIHHHIHHI", 42, 8, 1, 274, 3, 1, orientation, 0, 0)]
    chunks += [b"IDAT\x78\x01" + block + struct.pack(">I", zlib.adler32(rows)), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def jpeg(array, orientation=None):
    exif = Image.Exif()
    if orientation:
        exif[ORIENTATION] = orientation
    Image.fromarray(array).save(file := io.BytesIO(), "JPEG", quality=90, exif=exif)
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def images(folder, count, kind=png, turned=False):
    """Return the names. With `turned`, the images go through the eight EXIF orientations."""
    names = [f"{n:02d}.{'png' if kind is png else 'jpg'}" for n in range(count)]
    for n, name in enumerate(names):
        put(folder / name, kind(pixels(f"{folder.name}/{n}"), n % 8 + 1 if turned else None))
    return names


def table(folder, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    put(folder / "train.csv", "".join(",".join(map(str, row)) + "\n" for row in rows).encode())


def cycle(count, *values):
    return [values[n % len(values)] for n in range(count)]


def tfrecords(path, count):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for n in range(count):
            example = tf.train.Example()
            features = example.features.feature
            features["image"].bytes_list.value.append(png(pixels(n)))
            features["image_name"].bytes_list.value.append(b"%02d.png" % n)
            features["target"].int64_list.value.append(int(n % 3 == 2))
            features["age"].int64_list.value.append(20 + n)
            writer.write(example.SerializeToString(deterministic=True))
