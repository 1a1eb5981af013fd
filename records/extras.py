"""Whether the extras that an option needs are installed."""

from importlib.util import find_spec

from foldpack.records.errors import InputError

_SEARCH = ("cv2", "faiss")
_MODEL = ("huggingface_hub", "safetensors")


def require_audit(what: str, with_model: bool = False) -> None:
    if not all(map(find_spec, _SEARCH + _MODEL * with_model)):
        raise InputError(f"{what} needs an extra: pip install 'foldpack[audit]'")


def require_dask() -> None:
    if not find_spec("distributed"):
        raise InputError("--dask-scheduler needs an extra: pip install 'foldpack[dask]'")
