"""Rasterization of text, with fallback to an installed font that has the required glyphs."""

import os
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np

# Both are multiples of the font size. The line has space for diacritics above and below.
_LINE_HEIGHT = 1.4
_BASELINE = 1.05
_FONT_WEIGHT = 500
_PROBE_FONT_SIZE = 24
_BUILTIN_FONT = "sans"  # bundled with OpenCV; covers Latin, Cyrillic, Hebrew and Arabic
_FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
_FONT_VARIANTS = (
    "bold",
    "italic",
    "oblique",
    "light",
    "thin",
    "condensed",
    "serif",
    "mono",
    "math",
)
_ZERO_WIDTH_JOINERS = "\u200c\u200d"  # not printable, but part of Persian and Indic spelling


def to_printable(text: str) -> str:
    """Return `text` in NFC form, as one line without control characters."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(
        character
        for character in line
        if character.isprintable() or character in _ZERO_WIDTH_JOINERS
    )


@cache
def find_font(text: str) -> str | None:
    """Return the name or path of a font with every glyph of `text`; None if none is installed."""
    characters = set(text) - set(" ?" + _ZERO_WIDTH_JOINERS)
    for font_name in _iterate_font_names():
        font = cv2.FontFace(font_name)
        # OpenCV substitutes a question mark for a missing glyph.
        missing_glyph = _rasterize_text("?", _PROBE_FONT_SIZE, font)
        glyphs = (_rasterize_text(character, _PROBE_FONT_SIZE, font) for character in characters)
        if not any(np.array_equal(glyph, missing_glyph) for glyph in glyphs):
            return font_name
    return None


@lru_cache(maxsize=1024)
def render_text(text: str, font_size: int) -> np.ndarray:
    """Rasterize one line of text.

    Args:
        text: A string from `to_printable`.
        font_size: The height of the font, in pixels.

    Returns:
        A (height, width) uint8 alpha mask. It is cached, so do not modify it.
    """
    return _rasterize_text(text, font_size, cv2.FontFace(find_font(text) or _BUILTIN_FONT))


def _rasterize_text(text: str, font_size: int, font: cv2.FontFace) -> np.ndarray:
    width = cv2.getTextSize((0, 0), text, (0, 0), font, font_size, _FONT_WEIGHT)[2]
    mask = np.zeros((round(font_size * _LINE_HEIGHT), max(width, 1) + 1), np.uint8)
    origin = (0, round(font_size * _BASELINE))
    cv2.putText(mask, text, origin, (255,), font, font_size, _FONT_WEIGHT)
    return mask


def _iterate_font_names() -> Iterator[str]:
    """Yield the built-in font first, so that the disk is searched only if it lacks a glyph."""
    yield _BUILTIN_FONT
    yield from _list_installed_fonts()


@cache
def _list_installed_fonts() -> list[str]:
    """Return the font files of Linux, macOS and Windows, with regular styles first."""
    directories = [
        "/usr/share/fonts",
        "/usr/local/share/fonts",
        "~/.local/share/fonts",
        "~/.fonts",
        "/System/Library/Fonts",
        "/Library/Fonts",
        "~/Library/Fonts",
        os.environ.get("WINDIR", "C:/Windows") + "/Fonts",
    ]
    paths = [
        path
        for directory in directories
        for path in Path(directory).expanduser().rglob("*")
        # The LastResort font of macOS has a placeholder glyph for every character.
        if path.suffix.lower() in _FONT_SUFFIXES and path.stem != "LastResort"
    ]
    paths.sort(key=lambda path: (sum(word in path.name.lower() for word in _FONT_VARIANTS), path))
    return [str(path) for path in paths if str(path).isprintable()]  # OpenCV accepts only UTF-8
