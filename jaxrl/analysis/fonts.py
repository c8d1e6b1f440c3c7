"""Fonts for names in any script, so that a report does not depend on those of the system."""

import base64
import functools
import io
from importlib import resources
from pathlib import Path

import matplotlib
from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
PAGE_FONT_FAMILY = "jaxrl"

_FONT_PACKAGES = ("noto_cjk_sans_jp_regular", "manimgx_fonts")


def select_fonts(text: str) -> dict[Path, str]:
    """Return the fonts that a text needs, in order of priority, each with its characters."""
    missing = set(text)
    fonts = {}
    for path in _list_fonts():
        if not missing:
            break
        font = FT2Font(str(path))
        if characters := {
            character for character in missing if font.get_char_index(ord(character))
        }:
            fonts[path] = "".join(sorted(characters))
            missing -= characters
    return fonts


@functools.cache
def register_font(path: Path) -> str:
    """Make a font available to Matplotlib, and return the name of its family."""
    font_manager.fontManager.addfont(path)
    return FT2Font(str(path)).family_name


def format_font_faces(text: str) -> str:
    """Return CSS that defines `PAGE_FONT_FAMILY`, with the glyphs of a text beyond ASCII."""
    fonts = select_fonts("".join(character for character in text if not character.isascii()))
    return "".join(_format_font_face(path, characters) for path, characters in fonts.items())


def _format_font_face(path: Path, characters: str) -> str:
    font = TTFont(path, recalcTimestamp=False)
    options = subset.Options()
    options.drop_tables.append("FFTM")  # or the subsetter logs that it cannot handle it
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=characters)
    subsetter.subset(font)
    content = io.BytesIO()
    font.save(content)
    source = f"data:font/otf;base64,{base64.b64encode(content.getvalue()).decode()}"
    code_points = ", ".join(f"U+{ord(character):X}" for character in characters)
    return (
        f"@font-face {{ font-family: {PAGE_FONT_FAMILY}; src: url({source}); "
        f"unicode-range: {code_points} }}\n"
    )


@functools.cache
def _list_fonts() -> list[Path]:
    paths = [DEFAULT_FONT]
    for package in _FONT_PACKAGES:
        files = Path(str(resources.files(package))).glob("*.[ot]tf")
        paths += sorted(path for path in files if "Italic" not in path.name)
    return paths
