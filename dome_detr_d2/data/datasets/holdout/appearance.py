"""Tells from their pixels which images show the same ground."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageOps
from scipy import fft
from tqdm import tqdm

from ....errors import UserError
from ....io.images import open_header, open_image
from ....utils.threads import map_ahead
from ..records import Record

_SIDE, _COARSE_SIDE = 64, 16
_DECODED_SIDE = 4 * _SIDE
_FLAT = 0.5  # A difference in grey that rounding explains.
_PLAIN = 4  # One that compression explains.
# Chosen on HIT-UAV's training images, SSDD, VisDrone and aerial tiles of towns, by looking at the pairs around them.
_ALIKE, _ALIKE_WITHOUT_BANDS, _SAME_TEXTURE, _ABOVE_CHANCE = 0.85, 0.5, 0.15, 1.3
_CANDIDATES = 8  # The most alike images, whose texture is compared.
_MOST_LINKS = 256  # Of one image, so that a fixed camera's frames do not take quadratic memory.
_CORRELATIONS_AT_ONCE, _TEXTURES_AT_ONCE = 2**23, 512


@dataclass
class Thumbnails:
    """Small grey versions of images. Those of a blank or unreadable image are all zero, and match nothing."""

    coarse: np.ndarray  # (images, 16, 16), each with a mean of 0 and a norm of 1
    # (images, 64, 64): the sign of each pixel against those around it. Unlike grey values, it is not ruled by one
    # bright ship, which would match any other ship.
    texture: np.ndarray
    errors: Sequence[str]  # Why an image cannot be read, or "".

    @classmethod
    def read(cls, records: Sequence[Record]) -> "Thumbnails":
        described = map_ahead(_describe, [record["file_name"] for record in records], 4)
        shown = tqdm(described, "Comparing images", len(records), leave=False, disable=None, delay=2)
        coarse, texture, errors = zip(*shown, strict=True)
        return cls(np.stack(coarse), np.stack(texture), errors)

    def first(self, count: int) -> "Thumbnails":
        return Thumbnails(self.coarse[:count], self.texture[:count], self.errors[:count])

    def phases(self) -> np.ndarray:
        """A perceptual hash from 0 to 1 for each image, or NaN if blank: the phase of Fourier coefficient (1, 1).

        Unrelated images spread evenly. A copy, resized or recompressed, and a video's next frame get nearly the same.
        """
        waves = fft.fft2(self.coarse)[:, 1, 1]
        # The phases 0 and 1/2 are commoner, as lenses and framing are symmetric. So the scale starts between them.
        return np.where(waves == 0, np.nan, (np.angle(waves) / (2 * np.pi) + 0.3) % 1)

    def links(self, order: Sequence[int]) -> np.ndarray:
        """(2, links): the images that look nearly the same, or show the same texture at some offset.

        Args:
            order: the images' indices, sorted so that neighbours are likely to overlap.
        """
        alike, likeliest = zip(*self._correlated(), strict=True)
        candidates = np.unique(np.sort(np.hstack([*likeliest, [order[:-1], order[1:]]]), axis=0), axis=1).astype(int)
        chunks = np.array_split(candidates, candidates.shape[1] // _TEXTURES_AT_ONCE + 1, axis=1)
        return np.hstack([*alike, *(pairs[:, self._share_texture(pairs)] for pairs in chunks)])

    def _correlated(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a few images at a time, the links to those that are alike, and to the most alike of the others."""
        # A horizon, or a lens's dark edges, makes any two images correlate. So they must do so without those too.
        unbanded = self.coarse - self.coarse.mean(1, keepdims=True) - self.coarse.mean(2, keepdims=True)
        vectors, residues = (x.reshape(len(x), -1) for x in (self.coarse, unbanded))
        residues /= np.linalg.norm(residues, axis=1, keepdims=True) + 1e-6
        step, best = max(_CORRELATIONS_AT_ONCE // len(vectors), 1), min(_CANDIDATES, len(vectors))
        for start in range(0, len(vectors), step):
            correlation = vectors[start : start + step] @ vectors.T
            rows = start + np.arange(len(correlation))
            is_alike = (correlation > _ALIKE) & (residues[rows] @ residues.T > _ALIKE_WITHOUT_BANDS)
            others = [own[:: len(own) // _MOST_LINKS + 1] for own in map(np.flatnonzero, is_alike)]
            alike = np.stack([rows.repeat(list(map(len, others))), np.concatenate(others)])
            correlation[is_alike] = -1
            likeliest = np.argpartition(correlation, -best, axis=1)[:, -best:]
            yield alike, np.stack([rows.repeat(best), likeliest.ravel()])

    def _share_texture(self, pairs: np.ndarray) -> np.ndarray:
        """Whether at one offset the two agree in a good share of the image, and far better than by chance."""
        a, b = fft.rfft2(self.texture[pairs].astype(np.float32))
        smooth = np.sinc(5 * fft.fftfreq(_SIDE))[:, None] * np.sinc(5 * fft.rfftfreq(_SIDE))  # A mean of 5 x 5 px.
        agreement = fft.irfft2(a * b.conj() * np.float32((1 - smooth) ** 2)) / _SIDE**2
        chance = -agreement.min((1, 2))  # For unrelated images, the lowest and highest are equally far from 0.
        return agreement.max((1, 2)) > np.maximum(_SAME_TEXTURE, _ABOVE_CHANCE * chance)


def _describe(file: str) -> tuple[np.ndarray, np.ndarray, str]:
    try:
        return *_features(_without_letterbox(_small_grey(file))), ""
    except UserError as error:
        return *_features(np.zeros((_SIDE, _SIDE))), str(error)


def _features(small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    picture = Image.fromarray(small.astype(np.float32))
    grey = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    detail = grey - cv2.blur(grey, (3, 3))
    coarse = cv2.resize(grey, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA)
    centred = coarse - coarse.mean()
    norm = np.linalg.norm(centred) if np.ptp(centred) > _FLAT else np.inf
    # Purely horizontal or vertical edges are left out: a frame or a grid can match in unrelated images.
    is_texture = (np.abs(detail) > _FLAT) & (np.abs(cv2.Sobel(grey, -1, 2, 2)) > _FLAT)
    return centred / norm, np.where(is_texture, np.sign(detail), 0).astype(np.int8)


def _without_letterbox(grey: np.ndarray) -> np.ndarray:
    """Padding to a square leaves plain bars on two sides, which all of a dataset's images would have in common."""
    rows, columns = (np.flatnonzero(np.ptp(grey, axis=axis) > _PLAIN) for axis in (1, 0))
    if len(rows) == grey.shape[0] and len(columns):
        return grey[:, columns[0] : columns[-1] + 1]
    return grey[rows[0] : rows[-1] + 1] if len(columns) == grey.shape[1] and len(rows) else grey


def _small_grey(file: str) -> np.ndarray:
    with suppress(UserError), open_header(file) as header:
        if header.draft("L", (_DECODED_SIDE, _DECODED_SIDE)):  # A JPEG, which decodes many times faster at that size.
            return np.asarray(ImageOps.exif_transpose(header).convert("L"))
    image = open_image(file)
    step = max(min(image.shape[:2]) // (4 * _DECODED_SIDE), max(image.shape[:2]) // (16 * _DECODED_SIDE), 1)
    pixels = image[::step, ::step] if isinstance(image, np.ndarray) else image.overview(step)
    return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)
