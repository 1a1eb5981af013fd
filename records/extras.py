"""Whether the extra `audit` is installed."""

from importlib.util import find_spec

from foldpack.records.errors import InputError

_SEARCH = ("cv2", "faiss")
_MODEL = ("huggingface_hub", "safetensors", "threadpoolctl")


def require_audit(what: str, with_model: bool = False) -> None:
    if not all(map(find_spec, _SEARCH + _MODEL * with_model)):
        raise InputError(f"{what} needs an extra: pip install 'foldpack[audit]'")
