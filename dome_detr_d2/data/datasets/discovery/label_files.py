"""Tells which of a folder's text and XML files are labels, and in which format."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from ....errors import UserError
from ....io.files import comparable
from ..formats import dota, text, visdrone, voc, yolo
from .inventory import Inventory
from .pairing import label_stems

READERS = {"Pascal VOC": voc, "VisDrone": visdrone, "DOTA": dota, "YOLO": yolo}
_FILES_TO_SAMPLE = 25
_ROWS_TO_SAMPLE = 3


class LabelFiles:
    """Attributes:
    by_format: the files of each format that is there, with those whose image is gone.
    unclear: files that are named like images, in folders where none has a row of any format.
    strays: label files in folders where none is named like an image.
    texts: the text files that are not labels.
    """

    def __init__(self, inventory: Inventory) -> None:
        stems = {stem for image in inventory.images() for stem in label_stems(image)}
        folders = defaultdict(list)
        for file in inventory.with_suffix(".txt", ".xml"):
            if not file.name.lower().endswith(".aux.xml"):
                folders[file.parent, file.suffix.lower()].append(file)

        found: dict[str, list[PurePath]] = {kind: [] for kind in READERS}
        self.unclear: list[PurePath] = []
        self.strays: list[PurePath] = []
        for members in folders.values():
            paired = [file for file in members if comparable(file.stem) in stems]
            # A file without an image is a label only if it has a label's rows: it may be a README or a class list.
            orphans = [f for f in members if comparable(f.stem) not in stems and _format_of(inventory.path(f))]
            formats = filter(None, (_format_of(inventory.path(file)) for file in paired))
            # The majority sets the folder's format, so that a faulty file is reported, not taken for another format.
            votes = Counter(islice(formats, _FILES_TO_SAMPLE)).most_common(1)
            (found[votes[0][0]] if votes else self.unclear if paired else self.strays).extend(paired + orphans)
        self.by_format = {kind: files for kind, files in found.items() if files}
        self.texts = sorted(set(inventory.with_suffix(".txt")).difference(self.unclear, self.strays, *found.values()))

    def of(self, kind: str) -> list[PurePath]:
        """With the unclear files that have its suffix: they are empty, or reading them will say what is wrong."""
        suffix = ".xml" if kind == "Pascal VOC" else ".txt"
        return sorted(self.by_format.get(kind, []) + [file for file in self.unclear if file.suffix.lower() == suffix])


def _format_of(path: Path) -> str | None:
    """By the first row that fits one. Other rows of numbers count as YOLO's, whose reader says what it expects."""
    if path.suffix.lower() == ".xml":
        return "Pascal VOC" if voc.fits(path) else None
    kind = None
    with suppress(UserError):  # Reading it as labels will report this.
        for i, row in enumerate(islice(text.read_rows(path), _ROWS_TO_SAMPLE)):
            if dota.fits(row.fields) or visdrone.fits(row.fields):
                return "DOTA" if dota.fits(row.fields) else "VisDrone"
            if yolo.fits(row.fields):
                return "YOLO"
            if i == 0 and len(text.numbers(row.fields[1:5])) == 4:
                kind = "YOLO"
    return kind
