"""Whether the extras that a feature needs are installed."""

from importlib.util import find_spec

from foldpack.records.errors import InputError


def require(extra: str, what: str, *modules: str, otherwise: str = "") -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{what} needs an extra: pip install 'foldpack[{extra}]'{otherwise}")


def require_audit(what: str, with_model: bool = False) -> None:
    of_model = ("huggingface_hub", "safetensors") if with_model else ()
    require("audit", what, "cv2", "faiss", *of_model)
