"""File names from text in records: one path part each, safe on any disk, never used twice."""

import functools
import re
import sqlite3
import unicodedata
import weakref

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
# These starts would hide the file, pass for a flag, or run as a formula in the labels table.
_UNSAFE_START = re.compile(r"^[.\s=+\-@'~]+")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|__MACOSX)(\.|$)", re.IGNORECASE)
_LONGEST = 180  # bytes, which leaves room for a number, an extension and a temporary suffix
_EXTENSIONS = {
    "jpeg": (".jpg", ".jpeg", ".jfif"),
    "tiff": (".tif", ".tiff"),
    "dicom": (".dcm", ".dicom"),
    "heic": (".heic", ".heif"),
    "ppm": (".ppm", ".pgm", ".pbm"),
    **{name: (f".{name}",) for name in ("png", "webp", "gif", "bmp", "avif")},
}
_decomposed = functools.partial(unicodedata.normalize, "NFKD")


def safe(text: str) -> str:
    text = _UNSAFE_START.sub("_", _UNSAFE.sub("_", unicodedata.normalize("NFC", text)))
    text = text.encode(errors="replace")[:_LONGEST].decode(errors="ignore")
    text = re.sub(r"[.\s]+$", "", text)
    return f"_{text}" if not text or _RESERVED.match(text) else text


def stem_and_extension(name: str, format_name: str) -> tuple[str, str]:
    """Split an id's last part, so that the extension tells the truth about the bytes."""
    base = re.split(r"[/\\]", name)[-1]
    stem, dot, end = base.rpartition(".")
    extension, fitting = (dot + end).lower(), _EXTENSIONS[format_name]
    if not any(extension in known for known in _EXTENSIONS.values()):
        stem = base
    return safe(stem), dot + end if extension in fitting else fitting[0]


def temporary_table(owner: object, declaration: str) -> sqlite3.Connection:
    """With no path, SQLite spills to a temporary file, so memory doesn't grow with the rows."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.execute(f"CREATE TABLE {declaration}")
    return database


class Names:
    """Hands out names that differ even where case and accents' spelling don't count."""

    def __init__(self) -> None:
        self._taken = temporary_table(self, "names (name TEXT PRIMARY KEY, n) WITHOUT ROWID")

    def claim(self, stem: str, extension: str = "") -> str:
        name = wanted = stem + extension
        number = self._count(wanted)
        while number > 1 and self._count(name := f"{stem}-{number}{extension}") > 1:
            number = self._count(wanted)
        return name

    def _count(self, name: str) -> int:
        """Note a claim to the name, and return how many there have been."""
        # Upper case first, as Windows compares: there a dotless i equals a dotted one.
        key = [_decomposed(_decomposed(name).upper().casefold())]
        claim = "INSERT INTO names VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET n = n + 1"
        self._taken.execute(claim, key)
        (claims,) = self._taken.execute("SELECT n FROM names WHERE name = ?", key).fetchone()
        return int(claims)
