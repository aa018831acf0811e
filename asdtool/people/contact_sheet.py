"""The contact sheet: each person's face from each video, side by side, for checking the matches."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from asdtool.people.face_sampling import THUMBNAIL_SIDE_PIXELS
from asdtool.people.statistics import Appearance, Person
from asdtool.rendering.text import find_font, render_text, to_printable
from asdtool.utils.arrays import split_range

MAX_TILE_COUNT = 2000  # a JPEG is at most 65,500 pixels high
_COLUMN_COUNT = 10

# Sizes are in pixels.
_PADDING = 6
_HEADING_FONT_SIZE, _CAPTION_FONT_SIZE = 16, 12
_HEADING_HEIGHT, _CAPTION_HEIGHT = 28, 17
_CELL_WIDTH = THUMBNAIL_SIDE_PIXELS + 2 * _PADDING
_CELL_HEIGHT = _HEADING_HEIGHT + THUMBNAIL_SIDE_PIXELS + 2 * _CAPTION_HEIGHT + 2 * _PADDING

_BACKGROUND_GRAY, _CARD_GRAY, _PLACEHOLDER_GRAY = 255, 230, 200
_HEADING_GRAY, _CAPTION_GRAY = 0, 80


class _Card(NamedTuple):
    """Up to one row of one person's tiles."""

    row: int
    first_column: int
    heading: str
    appearances: list[Appearance]


def draw_contact_sheet(people: Sequence[Person]) -> np.ndarray:
    """Return a (height, width, 3) BGR image of the first `MAX_TILE_COUNT` tiles of `people`."""
    cards = _arrange_cards(people)
    row_count = cards[-1].row + 1 if cards else 1
    tile_count = sum(len(card.appearances) for card in cards)
    column_count = _COLUMN_COUNT if row_count > 1 else max(tile_count, 1)
    shape = row_count * _CELL_HEIGHT, column_count * _CELL_WIDTH, 3
    sheet = np.full(shape, _BACKGROUND_GRAY, np.uint8)
    for card in cards:
        top, left = card.row * _CELL_HEIGHT, card.first_column * _CELL_WIDTH
        width = len(card.appearances) * _CELL_WIDTH
        _draw_card(sheet[top : top + _CELL_HEIGHT, left : left + width], card)
    if not cards:
        _draw_text(sheet[_PADDING:, _PADDING:], "Nobody", _HEADING_FONT_SIZE, _HEADING_GRAY)
    return sheet


def _arrange_cards(people: Sequence[Person]) -> list[_Card]:
    cards = []
    row, column, remaining_count = 0, 0, MAX_TILE_COUNT
    for rank, person in enumerate(people, 1):
        name = to_printable(person.name)
        for tiles in split_range(0, min(len(person.appearances), remaining_count), _COLUMN_COUNT):
            if column + len(tiles) > _COLUMN_COUNT:
                row, column = row + 1, 0
            heading = (name if find_font(name) else f"#{rank}") + ", continued" * (tiles.start > 0)
            cards.append(_Card(row, column, heading, person.appearances[tiles.start : tiles.stop]))
            column, remaining_count = column + len(tiles), remaining_count - len(tiles)
    return cards


def _draw_card(image: np.ndarray, card: _Card) -> None:
    image[_PADDING // 2 : -_PADDING // 2, _PADDING // 2 : -_PADDING // 2] = _CARD_GRAY
    heading_region = image[_PADDING:, _PADDING:-_PADDING]
    _draw_text(heading_region, card.heading, _HEADING_FONT_SIZE, _HEADING_GRAY)
    for column, (result, identity) in enumerate(card.appearances):
        left = column * _CELL_WIDTH + _PADDING
        tile = image[_PADDING + _HEADING_HEIGHT :, left : left + THUMBNAIL_SIDE_PIXELS]
        if identity.thumbnail:
            jpeg = np.frombuffer(identity.thumbnail, np.uint8)
            tile[:THUMBNAIL_SIDE_PIXELS] = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
        else:
            tile[:THUMBNAIL_SIDE_PIXELS] = _PLACEHOLDER_GRAY
            placeholder = "no image" if identity.is_visible else "off screen"
            _draw_text(tile[_PADDING:, _PADDING:], placeholder, _CAPTION_FONT_SIZE, _CAPTION_GRAY)
        for line_index, caption in enumerate([result.source.path.stem, identity.name]):
            top = THUMBNAIL_SIDE_PIXELS + line_index * _CAPTION_HEIGHT
            _draw_text(tile[top:], to_printable(caption), _CAPTION_FONT_SIZE, _CAPTION_GRAY)


def _draw_text(image: np.ndarray, text: str, font_size: int, gray_level: int) -> None:
    """Draw at the top left. Long text loses its middle, as file names often differ at the end."""
    mask, length = None, min(len(text), image.shape[1] // 4)
    while mask is None or mask.shape[1] > image.shape[1]:
        shortened = text if length == len(text) else f"{text[: length // 2]}…{text[-length // 2 :]}"
        mask, length = render_text(shortened, font_size), length - 1
    region = image[: mask.shape[0], : mask.shape[1]]
    region[:] = region + (gray_level - region.astype(float)) * (mask[..., None] / 255)
