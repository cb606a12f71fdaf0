"""Finding fonts that can draw a label."""

import warnings
from collections.abc import Iterator
from contextlib import suppress

from matplotlib import font_manager


def families_for(text: str) -> list[str]:
    """The default font, then as many installed ones as `text` needs. Warns if none will do."""
    default = font_manager.findfont(font_manager.FontProperties())
    missing = {character for character in text if character.isprintable()}
    families = []
    # Matplotlib's list of fonts is cached, and may lack one that was installed since.
    for path in _candidates(default):
        with suppress(RuntimeError, OSError):  # a file that FreeType cannot read or scale
            font = font_manager.get_font(path)
            if found := {character for character in missing if font.get_char_index(ord(character))}:
                if font.family_name not in font_manager.get_font_names():
                    font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
        if not missing:
            break
    else:
        warnings.warn(
            f"No installed font has {' '.join(sorted(missing)[:5])}. For Korean, Chinese and "
            "Japanese, install Noto Sans CJK (fonts-noto-cjk on Debian); other Noto fonts cover "
            "other scripts.",
            stacklevel=3,
        )
    return families or ["sans-serif"]


def _candidates(default: str) -> Iterator[str]:
    yield default
    yield from sorted(
        font_manager.findSystemFonts(),
        key=lambda path: ("Sans" not in path, "Regular" not in path, path),
    )
