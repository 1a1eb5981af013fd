"""TensorFlow code that parses a set of files."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from foldpack.records import storage
from foldpack.records.reading.foreign import ImageLayout, Roles, layout

# By key: the type, and the number of values if it's the same in every record.
Spec = Mapping[str, tuple[str, int | None]]

_TYPES = {"bytes": "tf.string", "int64": "tf.int64", "float": "tf.float32"}


def snippet(paths: list[str], zipped: str | None, spec: Spec, roles: Roles, channels: int) -> str:
    lines = ["import tensorflow as tf", "", "features = {"]
    lines += [f"    {_quoted(key)}: {_feature(*spec[key])}," for key in sorted(spec)]
    lines += ["}", "", "def parse(serialised):"]
    body = ["record = tf.io.parse_single_example(serialised, features)"]
    if roles.image and roles.image.key in spec:
        label = f", {_values(roles.label, spec)}" if roles.label and roles.label in spec else ""
        body += [*_decoding(roles.image, spec, channels), f"return image{label}"]
    else:
        body.append("return record")
    option = f', compression_type="{zipped.upper()}"' if zipped else ""
    lines += [*(f"    {line}" for line in body), "", f"files = {_files(paths)}"]
    return "\n".join([*lines, f"dataset = tf.data.TFRecordDataset(files{option}).map(parse)", ""])


def _values(key: str, spec: Spec, only_first: bool = False) -> str:
    found, length = f"record[{_quoted(key)}]", spec[key][1]
    dense = found if length else f"tf.sparse.to_dense({found})"
    return f"{dense}[0]" if only_first and length != 1 else dense


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _feature(dtype: str, length: int | None) -> str:
    if not length:
        return f"tf.io.VarLenFeature({_TYPES[dtype]})"
    return f"tf.io.FixedLenFeature([{length if length > 1 else ''}], {_TYPES[dtype]})"


def _decoding(image: ImageLayout, spec: Spec, channels: int) -> Iterator[str]:
    data = _values(image.key, spec, only_first=image.form != layout.LIST)
    if image.base64:
        yield f'text = tf.strings.regex_replace({data}, r"[\\r\\n]", "")'
        for standard, web_safe in (("[+]", "-"), ("/", "_")):
            yield f'text = tf.strings.regex_replace(text, "{standard}", "{web_safe}")'
        data = "tf.io.decode_base64(text)"
    settings = f"channels={channels}{', dtype=tf.uint16' if image.whole else ''}"
    yield {
        layout.ENCODED: f"image = tf.io.decode_image({data}, {settings}, expand_animations=False)",
        layout.RAW: f"image = tf.io.decode_raw({data}, tf.{image.dtype})",
        layout.TENSOR: f"image = tf.io.parse_tensor({data}, tf.{image.dtype})",
        layout.LIST: f"image = {data}",
    }[image.form]
    if image.shape:
        yield f"image = tf.reshape(image, {list(image.shape)})"
    elif len(image.shape_keys) == 1:
        yield f"image = tf.reshape(image, {_values(image.shape_keys[0], spec)})"
    elif image.shape_keys:
        sides = [*(_values(key, spec, only_first=True) for key in image.shape_keys), "-1"][:3]
        yield from (f"shape = [{', '.join(sides)}]", "image = tf.reshape(image, shape)")


def _files(paths: Sequence[str]) -> str:
    """A glob if one matches exactly these files, and otherwise their list."""
    shown = [storage.shown(path) for path in paths]
    if len(paths) > 1:
        start = os.path.commonprefix(shown).rstrip("0123456789")  # noqa: RUF071
        end = os.path.commonprefix([path[len(start) :][::-1] for path in shown])[::-1]  # noqa: RUF071
        pattern = f"{start}*{end.lstrip('0123456789')}"
        plain = not re.search(r"[*?\[\\]", start + end)
        if plain and [f.path for f in storage.glob(storage.normalise(pattern))] == sorted(paths):
            return f"sorted(tf.io.gfile.glob({_quoted(pattern)}))"
        return "[\n" + "".join(f"    {_quoted(path)},\n" for path in shown) + "]"
    return f"[{_quoted(shown[0])}]"
