"""Classes that an image's size, format or day, or a kept column, gives away without a look."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldpack.records.annotations import Annotation
from foldpack.records.format.rows import KEPT
from foldpack.records.options.folds import BY_DAY
from foldpack.records.wording import listed

_LEAST_ROWS = 5  # with one value, for it to be a rule and not a name for those rows
_LEAST_COVERED = 0.5  # of the class
_MOST_ERRORS = 0.25  # of those that always guessing the class would make
_RANGES = 40
DAY = "shooting day"


@dataclass(frozen=True)
class Shortcut:
    label: str  # the class, as spelled
    clue: str  # such as "size"
    values: str  # such as "640×480, 800×600"
    merit: float
    sentence: str


def check(rows: pd.DataFrame, annotation: Annotation) -> list[Shortcut]:
    """The surest first, and for each class one of its clues about size."""
    rows = rows[rows["label"] != ""]
    classes = {cell: annotation.classes_in(cell) for cell in rows["label"].unique()}
    member = rows["label"].astype(object).map(classes).explode().dropna()
    best: dict[tuple[str, str], Shortcut] = {}
    for topic, clue, values in _clues(rows):
        for found in _rules(clue, values, member[member.index.isin(values.index)]):
            rival = best.setdefault((found.label, topic), found)
            best[found.label, topic] = max(rival, found, key=lambda one: one.merit)
    return sorted(best.values(), key=lambda found: (-found.merit, found.label, found.clue))


def about_sessions(rows: pd.DataFrame, found: list[Shortcut]) -> str:
    """A session is one day's photos, which share their light and their setting."""
    classes = rows[rows["label"] != ""].groupby("day")["label"].nunique()
    if len(classes) < 2:
        return ""
    said = f"The images were shot on {len(classes):,} days"
    if all(one.clue != DAY for one in found):
        return said
    said += f", {(classes == 1).sum():,} of them with one class, so the day gives the class away"
    return f"{said}. To keep each day in one fold, convert with --group-column {BY_DAY}"


def _clues(rows: pd.DataFrame) -> Iterator[tuple[str, str, pd.Series]]:
    width, height = rows["width"], rows["height"]
    yield "size", "size", width.astype(str) + "×" + height.astype(str)
    for clue, values in (("width", width), ("height", height), ("width ÷ height", width / height)):
        yield "size", clue, values
    yield "format", "format", rows["format"]
    if rows["day"].nunique() > 1:
        yield DAY, DAY, rows["day"].dropna()
    for name in (name for name in rows.columns if name.startswith(KEPT)):
        yield name, f"column {name.removeprefix(KEPT)}", rows[name]


def _rules(clue: str, values: pd.Series, member: pd.Series) -> Iterator[Shortcut]:
    is_ranged = values.dtype.kind in "if" and values.nunique() > min(_RANGES, len(values) / 10)
    if is_ranged:
        ranges = max(2, min(_RANGES, len(values) // 10))
        keys = (values.rank(method="min") - 1).mul(ranges).floordiv(len(values)).fillna(-1)
    else:
        keys = pd.Series(pd.factorize(values, sort=True)[0], index=values.index)
    sizes, members = keys.value_counts(), member.value_counts()
    pairs = pd.DataFrame({"label": member, "key": keys.loc[member.index]})
    cells = pairs.groupby(["label", "key"]).size().rename("right").reset_index()
    cells = cells.assign(size=cells["key"].map(sizes), base=cells["label"].map(members) / len(keys))
    telling = 1 - cells["right"] / cells["size"] <= _MOST_ERRORS * (1 - cells["base"])
    for label, rule in cells[telling & (cells["size"] >= _LEAST_ROWS)].groupby("label"):
        right, matching, total = int(rule["right"].sum()), int(rule["size"].sum()), members[label]
        # Chance must not explain it, though the rule was picked from every value and class.
        luck = 8 + math.log(len(members)) + len(rule) * math.log(len(sizes) * math.e / len(rule))
        if right >= _LEAST_COVERED * total and _surprise(right, matching, total / len(keys)) > luck:
            chosen = rule.sort_values("size", ascending=False, kind="stable")["key"].tolist()
            spelled = _spelled(values, keys, chosen, is_ranged)
            sentence = (
                f"the {clue} is {spelled} in {right:,} of the class's {total:,} images, and in "
                f"{matching - right:,} of the others"
            )
            yield Shortcut(str(label), clue, spelled, right / (matching + total), sentence)


def _surprise(right: int, matching: int, base: float) -> float:
    """Minus the logarithm of a bound on the chance of so many, were the clue unrelated."""
    outcomes = ((right, base), (matching - right, 1 - base))
    return sum(count * math.log(count / matching / share) for count, share in outcomes if count)


def _spelled(values: pd.Series, keys: pd.Series, chosen: list[int], is_ranged: bool) -> str:
    def one(value: object) -> str:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        return "blank" if text in ("", "nan") else text

    if not is_ranged:
        return listed((one(values[keys == key].iloc[0]) for key in chosen[:4]), 4, len(chosen))
    spans = values.groupby(keys).agg(["min", "max"])
    inside = spans.index.isin(chosen)
    run = np.cumsum(~inside | spans["min"].isna().shift(fill_value=False))
    runs = spans[inside].groupby(run[inside]).agg({"min": "min", "max": "max"})
    return listed([" to ".join(dict.fromkeys(map(one, span))) for span in runs.to_numpy()], 4)
