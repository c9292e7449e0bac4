"""Finding installed fonts for scripts that matplotlib's own font lacks."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_OWN = "DejaVu Sans"


def families_for(characters: set[str]) -> tuple[list[str], set[str]]:
    """Font families to try in turn, and the characters that none of them has."""
    own = font_manager.get_font(font_manager.findfont(_OWN))
    missing = {c for c in characters if not own.get_char_index(ord(c)) and not _is_invisible(c)}
    families = [_OWN]
    for path in _installed() if missing else ():
        try:
            font = FT2Font(path)
            if found := {c for c in missing if font.get_char_index(ord(c))}:
                families.append(font_manager.ttfFontProperty(font).name)
                font_manager.fontManager.addfont(path)  # It may be newer than matplotlib's cache.
                missing -= found
        except (RuntimeError, OSError):  # Damaged, or of bitmaps, as colour emoji are.
            continue
        if not missing:
            break
    return [*families, "sans-serif"], missing


def _is_invisible(character: str) -> bool:
    return character == "\n" or unicodedata.category(character) == "Cf"


def _installed() -> Iterator[str]:
    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).stem.lower()
        return any(s in name for s in ("bold", "italic", "oblique")), "sans" not in name, name

    paths = sorted(font_manager.findSystemFonts(), key=rank)
    return (path for path in paths if "lastresort" not in path.lower())  # Its glyphs are boxes.
