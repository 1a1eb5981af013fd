"""A package's page.html, with the report's style and parts, and with all text escaped."""

from importlib import resources

import jinja2

from foldpack.records import wording


def load(package: str) -> jinja2.Template:
    def read(name: str) -> str:
        folder = resources.files(package if name == "page.html" else "foldpack.views.report")
        return folder.joinpath(name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        n="{:,}".format,
        share=_share,
        size=wording.byte_size,
        counted=wording.counted,
        some=wording.listed,
    )
    return environment.get_template("page.html")


def _share(part: float) -> str:
    return f"{part:.1%}" if part >= 0.001 else "<0.1%"
