"""Finds the image among a TIFF's pages, which may also be thumbnails, overviews and masks."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from ..errors import UnreadableImage, UserError
from .orientation import choose_orientation

_REDUCED, _MASK = 1, 4  # Bits of NewSubfileType.
_THUMBNAIL_SHARE = 1 / 16  # An unmarked page with at most this share of the image's pixels is a thumbnail.
_GEO_TAGS = {33550, 33922, 34264, 34735, 42113}


@dataclass(frozen=True)
class Page:
    index: int
    tags: ImageFileDirectory_v2

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) as it is stored."""
        return self.tags.get(Tag.ImageLength, 0), self.tags.get(Tag.ImageWidth, 0)

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def orientation(self) -> int:
        xmp = self.tags.get(Tag.XMLPacket)
        return choose_orientation(self.tags.get(Tag.Orientation), xmp[0] if isinstance(xmp, tuple) else xmp)

    @property
    def has_geo_tags(self) -> bool:
        return not _GEO_TAGS.isdisjoint(self.tags)

    def is_marked(self, kind: int) -> bool:
        return bool(self.tags.get(Tag.NewSubfileType, 0) & kind)

    def is_smaller_copy_of(self, other: "Page") -> bool:
        if self.is_marked(_REDUCED):
            return self.pixels < other.pixels
        return self.pixels <= _THUMBNAIL_SHARE * other.pixels


def main_page(file: IO[bytes], name: object) -> Page:
    """The largest page. A file that holds more than one image is refused."""
    pages = [page for page in _pages(file) if page.pixels and not page.is_marked(_MASK)]
    if not pages:
        raise UnreadableImage(f"Cannot read the image {name}: it is damaged.")
    main = max(pages, key=lambda page: page.pixels)
    if (count := sum(not page.is_smaller_copy_of(main) for page in pages)) > 1:
        raise UserError(f"{name} holds {count} images as pages. Save each as a file, or all as the bands of one page.")
    if main.is_marked(_REDUCED) and Tag.SubIFDs in main.tags:
        raise UserError(f"Only the preview in {name} can be read, as in a camera's raw file. Save it as a plain TIFF.")
    return main


def _pages(file: IO[bytes]) -> Iterator[Page]:
    """Pillow's `seek` would stop at a page that it cannot decode, such as one with five bands."""
    file.seek(0)
    start = file.read(16).ljust(16, b"\0")
    order, is_big = "<" if start[:2] == b"II" else ">", b"+" in start[2:4]
    (offset,) = struct.unpack_from(f"{order}8xQ" if is_big else f"{order}4xL", start)
    seen: set[int] = set()
    while offset and offset not in seen:
        # Pillow recognises a BigTIFF only by its little-endian header.
        tags = ImageFileDirectory_v2(b"II+\0" + bytes(12) if is_big else b"II*\0" + bytes(4), prefix=start[:2])
        file.seek(offset)
        tags.load(file)
        yield Page(len(seen), tags)
        seen.add(offset)
        offset = tags.next
