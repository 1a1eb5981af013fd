"""An inspection as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from foldpack.counting import columns
from foldpack.records import storage
from foldpack.records.wording import byte_size, counted, listed, printable

_MOST_LABELS, _MOST_SIZES, _BAR = 30, 3, 30


def as_text(found: dict[str, Any]) -> str:
    code = ["# To read it with TensorFlow:", found["snippet"].rstrip()] if found["snippet"] else []
    sections = [_heading(found), _features(found), _image(found), _label(found), _objects(found)]
    return "\n\n".join(filter(None, map("\n".join, [*sections, code])))


def _heading(found: dict[str, Any]) -> Iterator[str]:
    records = ("" if found["complete"] else "at least ") + counted(found["records"], "record")
    kinds = [kind for kind in found["compression"] if kind != "none"]
    details = ", ".join([counted(found["files"], "file"), byte_size(found["bytes"]), *kinds])
    yield f"{storage.shown(found['path'])}: {records} in {details}"
    if "version" in found:
        yield "  splits  " + listed([f"{name} ({n:,})" for name, n in found["splits"].items()])
        if found["copies"] or found["rejected"]:
            copies = counted(found["copies"], "balancing copy", "balancing copies")
            yield f"  besides {copies} and {counted(found['rejected'], 'rejected row')}"


def _span(bounds: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{bound:,}" for bound in bounds))


def _table(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    return [f"  {line}" for line in columns(rows, left)] if rows else []


def _features(found: dict[str, Any]) -> Iterator[str]:
    if not found["features"]:
        return
    read = found["records_read"]
    yield "Features" + (f" (of {read:,} records read)" if read < found["records"] else "")
    rows = [("key", "type", "length", "bytes", "example", "")]
    for key, feature in found["features"].items():
        some = f"in {feature['records']:,} of {read:,}" if feature["records"] < read else ""
        sizes = _span(feature["length"]), _span(feature["bytes"] or ())
        example = printable(feature["example"], 32)
        rows.append((printable(key, 60), feature["dtype"] or "none", *sizes, example, some))
    yield from _table(rows, left=range(6))


def _image(found: dict[str, Any]) -> Iterator[str]:
    if not (image := found["image"]):
        yield "Image: none found"
        return
    formats = f" ({', '.join(image['formats']).upper()})" if image["formats"] else ""
    yield printable(f"Image: {image['key']}, {image['description']}{formats}", 400)
    sizes = image["sizes"]
    if len(sizes) > _MOST_SIZES:
        sides = {side: [size[side] for size in sizes] for side in ("height", "width")}
        ranges = ", ".join(f"{side} {_span([min(n), max(n)])}" for side, n in sides.items())
        yield f"  {len(sizes):,} sizes: {ranges}. The commonest:"
    forms = ("{height}x{width}x{channels}", "{records:,}")
    if rows := [[form.format(**size) for form in forms] for size in sizes[:_MOST_SIZES]]:
        yield from _table([["HxWxC", "records"], *rows], left=[0])


def _label(found: dict[str, Any]) -> Iterator[str]:
    if not (label := found["label"]):
        yield "Label: none found"
        return
    counts = Counter(label["counts"])
    what = counted(len(counts), "class", "classes")
    if label["range"]:
        what = "numbers from {:g} to {:g}".format(*label["range"])
    without = f"; {counted(label['unlabelled'], 'record')} without" if label["unlabelled"] else ""
    yield f"Label: {printable(label['key'])}, {what}{without}"
    shown = counts if len(counts) <= _MOST_LABELS else dict(counts.most_common(_MOST_LABELS))
    titles = {one: f"{one} {name}" for one, name in label["names"].items() if name != one}
    yield from _bars([(titles.get(one, one), count) for one, count in shown.items()])
    if rest := len(counts) - len(shown):
        yield f"  and {rest:,} more, down to {min(counts.values()):,}: --json lists them all"


def _objects(found: dict[str, Any]) -> Iterator[str]:
    if not (objects := found.get("objects")):
        return
    boxes = counted(sum(objects["sizes"]) + objects["unsound"], "box", "boxes")
    records = counted(objects["records"], "record")
    yield f"Objects: {boxes} in {records} read, {objects['empty']:,} with none"
    if objects["unsound"]:
        yield f"  {objects['unsound']:,} of them are reversed, or don't lie within 0 to 1"
    classes = list(objects["classes"].items())[:_MOST_LABELS]
    sizes = [(f"{10 * at}% to {10 * at + 10}%", n) for at, n in enumerate(objects["sizes"])]
    for title, counts in (("class", classes), ("size, as a share of the image's side", sizes)):
        if any(n for _, n in counts):
            yield from (f" By {title}", *_bars(counts))


def _bars(counts: Sequence[tuple[str, int]]) -> list[str]:
    most = max([1, *(n for _, n in counts)])
    rows = [(printable(title, 44), f"{n:,}", "#" * -(-_BAR * n // most)) for title, n in counts]
    return _table(rows, left=[0, 2])
