"""tf.train.Example through the protobuf runtime, without TensorFlow."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import BYTES, FLOAT, INT64

_Field = descriptor_pb2.FieldDescriptorProto
_LISTS = {BYTES: "bytes_list", FLOAT: "float_list", INT64: "int64_list"}
_DTYPES = {field: dtype for dtype, field in _LISTS.items()}

# Messages as (field, type, repeated), numbered from 1, that match TensorFlow's on the wire.
# A map is a list of entries there. Writing it as one fixes the order of the keys on every
# protobuf runtime, and lets an entry that many records share be serialised once.
_MESSAGES: dict[str, list[tuple[str, Any, bool]]] = {
    "BytesList": [("value", _Field.TYPE_BYTES, True)],
    "FloatList": [("value", _Field.TYPE_FLOAT, True)],
    "Int64List": [("value", _Field.TYPE_INT64, True)],
    "Feature": [
        ("bytes_list", "BytesList", False),
        ("float_list", "FloatList", False),
        ("int64_list", "Int64List", False),
    ],
    "Entry": [("key", _Field.TYPE_STRING, False), ("value", "Feature", False)],
    "Features": [("feature", "Entry", True)],
    "Example": [("features", "Features", False)],
}


def _message_classes(*wanted: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="e", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind, repeated) in enumerate(fields, 1):
            field = message.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".e.{kind}"
            else:
                field.type = kind
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()  # our own, so that it can't clash with TensorFlow's
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"e.{n}")) for n in wanted]


_Entry, _Example, _Feature = _message_classes("Entry", "Example", "Feature")


class Values(NamedTuple):
    """What a feature holds."""

    dtype: str | None  # None for a feature with no list at all
    values: Sequence[Any]


def entry(key: str, dtype: str | None, values: Iterable[Any]) -> bytes:
    """Serialise one feature, for `assemble`. With no dtype, it reads as an empty list of any."""
    message = _Entry(key=key)
    listed = getattr(message.value, _LISTS[dtype]) if dtype else message.value
    listed.SetInParent()  # some runtimes would leave an empty list out
    if dtype:
        listed.value.extend(values)
    return cast(bytes, message.SerializeToString())


def assemble(entries: Iterable[bytes]) -> bytes:
    """Serialise an Example from its features, which must be in the order of their keys."""
    message = _Feature()  # on the wire, a list of bytes is laid out as a list of features is
    message.bytes_list.value.extend(entries)
    return cast(bytes, message.SerializeToString())


def parse(payload: bytes) -> dict[str, Values]:
    try:
        entries = _Example.FromString(payload).features.feature
    except (DecodeError, UnicodeDecodeError):
        raise DamageError("the record isn't a tf.train.Example") from None
    features = {}
    for found in entries:
        feature = found.value
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value if kind else ()
        features[found.key] = Values(_DTYPES.get(kind), values)
    return features
