"""Why an image is set aside."""

from typing import Literal

Kind = Literal[
    "misfit",
    "bad_mask",
    "empty",
    "not_an_image",
    "unsupported",
    "stack",
    "too_large",
    "truncated",
    "corrupt",
]


class BadImage(Exception):
    """The bytes are at fault, never the machine. `kind` is for programs, `reason` for people."""

    def __init__(self, kind: Kind, reason: str) -> None:
        super().__init__(kind, reason)
        self.kind = kind
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def truncated(format_name: str) -> BadImage:
    return BadImage("truncated", f"truncated {format_name.upper()}: the file ends too early")


def corrupt(format_name: str, detail: str) -> BadImage:
    return BadImage("corrupt", f"corrupt {format_name.upper()}: {detail}")


def too_large(claim: str, max_pixels: int) -> BadImage:
    return BadImage(
        "too_large", f"{claim} is over the limit of {max_pixels:,} pixels: raise --max-pixels"
    )


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise too_large(f"{width:,}×{height:,}", max_pixels)
