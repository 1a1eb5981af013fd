"""An inspection as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from foldpack.records import storage
from foldpack.records.wording import byte_size, counted, listed, printable

_MOST_LABELS, _MOST_SIZES, _BAR = 30, 3, 30


def as_text(found: dict[str, Any]) -> str:
    sections = [_heading(found), _features(found), _image(found), _label(found), _objects(found)]
    parts = ["\n".join(lines) for lines in map(list, sections) if lines]
    if found["snippet"]:
        parts.append("# To read it with TensorFlow:\n" + found["snippet"].rstrip())
    return "\n\n".join(parts)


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


def _table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            c.rjust(widths[n]) if n in right else c.ljust(widths[n]) for n, c in enumerate(row)
        )
        yield ("  " + "  ".join(cells)).rstrip()


def _features(found: dict[str, Any]) -> Iterator[str]:
    if not found["features"]:
        return
    read = found["records_read"]
    yield "Features" + (f" (of {read:,} records read)" if read < found["records"] else "")
    rows = [("key", "type", "length", "bytes", "example", "")]
    for key, feature in found["features"].items():
        rows.append(
            (
                printable(key, 60),
                feature["dtype"] or "none",
                _span(feature["length"]),
                _span(feature["bytes"] or ()),
                printable(feature["example"], 32),
                f"in {feature['records']:,} of {read:,}" if feature["records"] < read else "",
            )
        )
    yield from _table(rows)


def _image(found: dict[str, Any]) -> Iterator[str]:
    if not (image := found["image"]):
        yield "Image: none found"
        return
    formats = f" ({', '.join(image['formats']).upper()})" if image["formats"] else ""
    yield printable(f"Image: {image['key']}, {image['description']}{formats}", 400)
    sizes = image["sizes"]
    if len(sizes) > _MOST_SIZES:
        heights, widths = ([size[side] for size in sizes] for side in ("height", "width"))
        ranges = f"height {_span([min(heights), max(heights)])}"
        ranges += f", width {_span([min(widths), max(widths)])}"
        yield f"  {len(sizes):,} sizes: {ranges}. The commonest:"
    shapes = [
        ("{height}x{width}x{channels}".format(**size), f"{size['records']:,}")
        for size in sizes[:_MOST_SIZES]
    ]
    if shapes:
        yield from _table([("HxWxC", "records"), *shapes], right=[1])


def _label(found: dict[str, Any]) -> Iterator[str]:
    if not (label := found["label"]):
        yield "Label: none found"
        return
    counts = label["counts"]
    what = counted(len(counts), "class", "classes")
    if label["range"]:
        what = "numbers from {:g} to {:g}".format(*label["range"])
    without = f"; {counted(label['unlabelled'], 'record')} without" if label["unlabelled"] else ""
    yield f"Label: {printable(label['key'])}, {what}{without}"
    shown = list(counts)
    if len(shown) > _MOST_LABELS:
        shown = sorted(shown, key=lambda one: -counts[one])[:_MOST_LABELS]
    titles = (
        one if (name := label["names"].get(one, one)) == one else f"{one} {name}" for one in shown
    )
    yield from _bars([(title, counts[one]) for title, one in zip(titles, shown, strict=True)])
    if len(counts) > len(shown):
        rest = len(counts) - len(shown)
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


def _bars(counts: Sequence[tuple[str, int]]) -> Iterator[str]:
    most = max([1, *(n for _, n in counts)])
    return _table(
        [(printable(c, 44), f"{n:,}", "#" * -(-_BAR * n // most)) for c, n in counts], [1]
    )
