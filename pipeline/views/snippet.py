"""TensorFlow code that parses a set of files."""

import json
import os
import re
from collections.abc import Mapping, Sequence

from foldpack.records import storage
from foldpack.records.reading.foreign import ImageLayout, Roles, layout

# By key: the type, and the number of values if it's the same in every record.
Spec = Mapping[str, tuple[str, int | None]]

_TYPES = {"bytes": "tf.string", "int64": "tf.int64", "float": "tf.float32"}


def snippet(
    paths: Sequence[str], compression: str | None, spec: Spec, roles: Roles, channels: int
) -> str:
    def value(key: str) -> str:
        found = f"record[{_quoted(key)}]"
        return found if spec[key][1] else f"tf.sparse.to_dense({found})"

    lines = ["import tensorflow as tf", "", "features = {"]
    lines += [f"    {_quoted(key)}: {_feature(*spec[key])}," for key in sorted(spec)]
    lines += ["}", "", "def parse(serialised):"]
    body = ["record = tf.io.parse_single_example(serialised, features)"]
    if roles.image and roles.image.key in spec:
        values = {key: value(key) for key in spec}
        body += _decoding(roles.image, values, spec, channels)
        label = values.get(roles.label or "")
        body.append(f"return image, {label}" if label else "return image")
    else:
        body.append("return record")
    lines += [f"    {line}" for line in body]
    option = f', compression_type="{compression.upper()}"' if compression else ""
    lines += ["", f"files = {_files(paths)}"]
    lines.append(f"dataset = tf.data.TFRecordDataset(files{option}).map(parse)")
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _feature(dtype: str, length: int | None) -> str:
    if not length:
        return f"tf.io.VarLenFeature({_TYPES[dtype]})"
    return f"tf.io.FixedLenFeature([{length if length > 1 else ''}], {_TYPES[dtype]})"


def _decoding(
    image: ImageLayout, values: Mapping[str, str], spec: Spec, channels: int
) -> list[str]:
    def single(key: str) -> str:
        return values[key] if spec[key][1] == 1 else f"{values[key]}[0]"

    lines = []
    data = values[image.key] if image.form == layout.LIST else single(image.key)
    if image.base64:
        lines.append(f'text = tf.strings.regex_replace({data}, r"[\\r\\n]", "")')
        for standard, web_safe in (("[+]", "-"), ("/", "_")):
            lines.append(f'text = tf.strings.regex_replace(text, "{standard}", "{web_safe}")')
        data = "tf.io.decode_base64(text)"
    deep = ", dtype=tf.uint16" if image.whole else ""
    settings = f"channels={channels}{deep}, expand_animations=False"
    decoded = {
        layout.ENCODED: f"tf.io.decode_image({data}, {settings})",
        layout.RAW: f"tf.io.decode_raw({data}, tf.{image.dtype})",
        layout.TENSOR: f"tf.io.parse_tensor({data}, tf.{image.dtype})",
        layout.LIST: data,
    }
    lines.append(f"image = {decoded[image.form]}")
    if image.shape:
        lines.append(f"image = tf.reshape(image, {list(image.shape)})")
    elif len(image.shape_keys) == 1:
        lines.append(f"image = tf.reshape(image, {values[image.shape_keys[0]]})")
    elif image.shape_keys:
        sides = [*map(single, image.shape_keys), "-1"][:3]
        lines += [f"shape = [{', '.join(sides)}]", "image = tf.reshape(image, shape)"]
    return lines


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
