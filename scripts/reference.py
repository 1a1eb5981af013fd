"""Write docs/reference/commands.md and python.md from the code: python scripts/reference.py"""

import ast
import inspect
import itertools
import re
import textwrap
from pathlib import Path

import foldpack
from foldpack import cli, transforms
from foldpack.cli.command import DEBUG
from foldpack.datasets import Dataset
from foldpack.views.scoring import Score

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
NOTE = "`python scripts/reference.py` writes this page from the code."
COMMANDS = f"""# Commands

{NOTE}
`foldpack COMMAND --help` gives the same in a terminal, and `foldpack --version` gives the version.

Every command takes `--debug`, to {DEBUG.settings["help"]}.
The exit status is 0 when it's done, 1 if the run or the check failed, 2 for a wrong call or
unusable input, and 130 if it was interrupted."""
PYTHON = f"""# The Python API

{NOTE}
The public names are those of `foldpack` and `foldpack.transforms`. Everything else may move."""
TOPICS = {
    "Making a dataset": ["convert", "Result", "assign_folds", "write"],
    "Reading a dataset": ["open", Dataset, Score],
    "Your own code on each image": ["Sample", "Reject", "Step"],
    "Errors": ["FoldpackError", "InputError", "StorageError", "DamageError", "ConflictError"],
}
STAGES = ["Job", "ReadLabels", "AssignFolds", "DecodeImage", "EncodeJpeg", "ToExample"]
STAGES += ["WriteToTFRecordByFold", "KeyByFold"]
# What users call of the classes whose other methods are only there for foldpack itself.
MEMBERS = {"Score": ["mistakes", "to_json"], "Job": ["create"], "Step": []}
CODE = re.compile(
    r"""(`[^`]*`|(?<![\w-])--[a-z][\w-]*|\{\w+\}|\{".*?\}|(?<!\w)[*_]+(?!\w)|\b\w+://(?!\w))"""
)


def prose(text):
    """One line of Markdown, with flags and wildcards as code."""
    return CODE.sub(lambda found: f"`{found[0].strip('`')}`", " ".join(text.split()))


def code(language, text):
    return f"```{language}\n{text}\n```"


def markdown(docstring):
    """Paragraphs stay so. Commands become code, and what is indented under a heading a list."""
    for block in docstring.split("\n\n") if docstring else ():
        if block.startswith("  foldpack "):
            yield code("sh", textwrap.dedent(block))
            continue
        for part in re.split(r"\n(?=\S.*:\n )", block):
            heading, *items = re.split(r"\n {4}(?=\S)", part)
            yield prose(heading.replace("Args:", "Arguments:"))
            if pairs := [item.split(": ", 1) for item in items]:
                yield "\n".join(f"- `{name}`: {prose(text)}" for name, text in pairs)


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def flag_row(flag):
    value = flag.settings.get("metavar", "")
    if flag.names[0].startswith("-"):
        value = f"[{value}]" if flag.settings.get("nargs") == "?" else value
        value = f"{', '.join(flag.names)} {value}".strip()
    text = prose(flag.settings["help"] % flag.settings)
    return f"`{value}`", text[0].upper() + text[1:]


def commands():
    yield COMMANDS
    rows = (
        ("" if at else topic, f"[`{one.name}`](#{one.name})", one.description.splitlines()[0])
        for topic, group in cli.TOPICS.items()
        for at, one in enumerate(group)
    )
    yield table(("To", "Command", "What it does"), rows)
    for command in cli.COMMANDS.values():
        yield f"## {command.name}"
        yield code("text", command.usage)
        yield from markdown(command.description)
        of_convert = cli.COMMANDS["convert"].flags if command.name != "convert" else ()
        for topic in sorted(dict.fromkeys(one.topic for one in command.flags), key=bool):
            flags = [one for one in command.flags if one.topic == topic]
            if topic and all(one in of_convert for one in flags):
                link = f"[{topic}](#{topic.lower().replace(' ', '-')})"
                yield f"From convert's {link}: {', '.join(f'`{one.names[0]}`' for one in flags)}."
                continue
            if topic:
                yield f"### {topic}" if command.name == "convert" else f"{topic}:"
            yield table(("Argument", "Meaning"), map(flag_row, flags))


def definition(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(name, function):
    """As the source has it, without `self` and without the quotes of late annotations."""
    node = definition(function)
    node.args.args = [one for one in node.args.args if one.arg not in ("self", "cls")]
    for holder, field in itertools.product(ast.walk(node), ("annotation", "returns")):
        if isinstance(hint := getattr(holder, field, None), ast.Constant) and hint.value:
            setattr(holder, field, ast.parse(hint.value, mode="eval").body)
    returns = ast.unparse(node.returns)
    end = "" if node.name == "__init__" else f" -> {returns}"
    arguments = ast.unparse(node.args).replace("selection.", "").replace("'", '"')
    arguments = arguments.replace("DEFAULT_FIT", '"crop"').replace("Settings.box_format", '"yxyx"')
    arguments = re.sub(r"(?<=\S)=(?=\S)", " = ", arguments)
    if len(line := f"{name}({arguments}){end}") <= 100:
        return code("text", line)
    each = re.split(r", (?=\*|\w+: )", arguments)
    return code("text", "\n".join([f"{name}(", *(f"    {one}," for one in each), f"){end}"]))


def fields(kind):
    """A dataclass's public fields, with their comments."""
    lines, node = inspect.getsource(kind).splitlines(), definition(kind)
    spans = [one for one in node.body if isinstance(one, ast.AnnAssign)]
    shown = lines[spans[0].lineno - 1 : spans[-1].end_lineno] if spans else []
    shown = [re.sub(r" = (field\(.*\)|_\w+\(\))", "", line.strip()) for line in shown]
    return "\n".join(line for line in shown if not line.startswith(("_", "task:")))


def described(name, thing):
    yield f"### `{name}`"
    if not inspect.isclass(thing):
        yield signature(name, inspect.unwrap(thing))
    elif thing is foldpack.Step:
        yield signature(name, thing.__init__)
    yield from markdown(inspect.cleandoc(thing.__doc__))
    if not inspect.isclass(thing):
        return
    if issubclass(thing, Exception):
        bases = [f"`{base.__name__}`" for base in thing.__bases__]
        yield f"Its base{'s are' if bases[1:] else ' is'} {' and '.join(bases)}."
    elif thing.__module__.startswith("foldpack.transforms") and thing is not transforms.Job:
        return
    elif thing is not transforms.Job and (listed := fields(thing)):
        yield code("text", listed)
    own = {k: v for base in thing.__mro__[::-1] for k, v in vars(base).items()}
    for member in MEMBERS.get(thing.__name__, own):
        function = getattr(own[member], "fget", None) or getattr(thing, member, None)
        if member.startswith("_") or not (
            inspect.isfunction(function) or inspect.ismethod(function)
        ):
            continue
        yield f"#### `{thing.__name__}.{member}`"
        if not isinstance(own[member], property):
            yield signature(member, function)
        yield from markdown(inspect.getdoc(function))


def python():
    yield PYTHON
    for topic, things in TOPICS.items():
        yield f"## {topic}"
        for thing in things:
            if isinstance(thing, str):
                yield from described(f"foldpack.{thing}", getattr(foldpack, thing))
            else:
                yield from described(thing.__name__, thing)
    yield "## Beam stages"
    yield "These work in a pipeline of your own. Each stage is made from a `Job`."
    for name in sorted(transforms.__all__, key=STAGES.index):
        yield from described(f"foldpack.transforms.{name}", getattr(transforms, name))


def pages():
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join(page()) + "\n" for page in (commands, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
