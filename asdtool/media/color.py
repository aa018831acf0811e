"""Lookup tables and matrices that convert between YUV, grey and BGR, with HDR tone mapping.

`matrix`, `primaries` and `transfer` are code points of ITU-T H.273.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

_TRANSFER_PQ, _TRANSFER_HLG = 16, 18
_BT709, _UNSPECIFIED, _BT601, _BT2020 = 1, 2, 6, 9
_RED_BLUE_WEIGHTS = {_BT709: (0.2126, 0.0722), _BT2020: (0.2627, 0.0593)}
_BT601_RED_BLUE_WEIGHTS = (0.299, 0.114)
_REFERENCE_WHITE_NITS = 203
_HLG_GAMMA = 1.2
_MIDTONE_RANGE = (110, 180)  # grey levels
_BT2020_TO_BT709_BGR = np.array(
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]]
)
_MIN_HD_WIDTH, _MAX_SD_HEIGHT = 1280, 576


class ColorTags(NamedTuple):
    """The colour metadata that a player needs to display YUV."""

    matrix: int = _BT709
    primaries: int = _BT709
    transfer: int = _BT709

    def to_sdr(self) -> Self:
        """Return the tags of these pixels after the conversion of `get_sdr_conversion`."""
        if _is_hdr(self.transfer):
            return type(self)()
        # FFmpeg converts RGB, whose matrix is 0, to YUV with BT.601.
        return self._replace(matrix=self.matrix or _BT601)

    def infer_matrix(self, width: int, height: int) -> Self:
        """Replace an unspecified matrix with the one that players assume for this frame size."""
        if self.matrix != _UNSPECIFIED:
            return self
        is_hd = width >= _MIN_HD_WIDTH or height > _MAX_SD_HEIGHT
        return self._replace(matrix=_BT709 if is_hd else _BT601)


@cache
def get_gray_table(is_full_range: bool, transfer: int) -> np.ndarray:
    """Return the (256,) uint8 lookup table from stored luma to full-range SDR grey."""
    signal = np.arange(256) / 255 if is_full_range else ((np.arange(256) - 16) / 219).clip(0, 1)
    if _is_hdr(transfer):
        linear = _to_nits(signal, transfer) / _REFERENCE_WHITE_NITS
        # Highlights roll off instead of clipping, so that the lips of a sunlit face stay visible.
        linear = np.where(linear < 0.6, linear, 0.6 + 0.4 * np.tanh((linear - 0.6) / 0.8))
        signal = linear ** (1 / 2.4)
    return (signal * 255).round().astype(np.uint8)


@cache
def get_bgr_matrix(is_full_range: bool, matrix: int, transfer: int) -> np.ndarray:
    """Return the (3, 4) float32 matrix from (grey, stored U, stored V, 1) to BGR."""
    red, blue = _RED_BLUE_WEIGHTS.get(matrix, _BT601_RED_BLUE_WEIGHTS)
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    chroma = np.array([[from_u, 0], [-from_u * blue / green, -from_v * red / green], [0, from_v]])
    chroma *= 1 if is_full_range else 255 / 224
    # With its flatter curves and wider primaries, HDR stores the same colour with less chroma.
    chroma *= {_TRANSFER_PQ: 2.5, _TRANSFER_HLG: 1.5}.get(transfer, 1)
    return np.column_stack([np.ones(3), chroma, -128 * chroma.sum(axis=1)]).astype(np.float32)


@cache
def get_yuv_matrix(matrix: int) -> np.ndarray:
    """Return the (3, 4) matrix from (B, G, R, 1) to limited-range Y, U and V."""
    to_full_range = np.linalg.inv(get_bgr_matrix(True, matrix, 0)[:, :3])
    return np.column_stack([to_full_range * [[219], [224], [224]] / 255, [16, 128, 128]])


@cache
def get_sdr_conversion(is_full_range: bool, transfer: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (256,) luma table and (2, 3) chroma matrix that convert to limited-range SDR.

    The result is None if the input is limited-range SDR already.
    """
    if not is_full_range and not _is_hdr(transfer):
        return None
    luma = (16 + get_gray_table(is_full_range, transfer) * (219 / 255)).round().astype(np.uint8)
    chroma = _compute_hdr_chroma_matrix(transfer) if _is_hdr(transfer) else np.eye(2)
    chroma *= 224 / 255 if is_full_range else 1
    return luma, np.column_stack([chroma, 128 - 128 * chroma.sum(axis=1)])


def _is_hdr(transfer: int) -> bool:
    return transfer in (_TRANSFER_PQ, _TRANSFER_HLG)


def _to_nits(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Apply the PQ or HLG transfer function of BT.2100 to a `signal` from 0 to 1."""
    if transfer == _TRANSFER_PQ:
        root = signal ** (1 / 78.84375)
        return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** 6.277395
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal <= 0.5, signal**2 / 3, highlights) ** _HLG_GAMMA


def _compute_hdr_chroma_matrix(transfer: int) -> np.ndarray:
    """Return the (2, 2) map from BT.2020 to BT.709 chroma, linearized for midtones such as skin."""
    low_luma, high_luma = get_gray_table(True, transfer).searchsorted(_MIDTONE_RANGE)
    slope = (_MIDTONE_RANGE[1] - _MIDTONE_RANGE[0]) / (high_luma - low_luma)
    if transfer == _TRANSFER_HLG:  # its display gamma applies only to luminance
        slope /= _HLG_GAMMA
    to_2020, to_709 = (get_bgr_matrix(True, matrix, 0)[:, :3] for matrix in (_BT2020, _BT709))
    return slope * (np.linalg.inv(to_709) @ _BT2020_TO_BT709_BGR @ to_2020)[1:, 1:]
