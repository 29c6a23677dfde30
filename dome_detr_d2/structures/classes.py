"""The classes of a dataset or a model."""

import re
from dataclasses import dataclass
from typing import Any

CategoryId = int | str

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_\s]+(?=[^\W_])|(?<=\d)[-_\s]+(?=[^\W\d_])")


def id_order(value: CategoryId) -> tuple[bool, CategoryId]:
    """A sort key for ids of which some may be numbers and some text."""
    return isinstance(value, str), value


@dataclass(frozen=True)
class Classes:
    """A class is an index into `names`. `ids` are the category ids that the annotation files give them."""

    names: tuple[str, ...]
    ids: tuple[CategoryId, ...]

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_metadata(cls, metadata: Any) -> "Classes":
        names = tuple(metadata.thing_classes)
        index_of = metadata.get("thing_dataset_id_to_contiguous_id") or {i: i for i in range(len(names))}
        return cls(names, tuple(sorted(index_of, key=index_of.__getitem__)))

    def as_metadata(self) -> dict[str, Any]:
        index_of = {category: i for i, category in enumerate(self.ids)}
        return {"thing_classes": list(self.names), "thing_dataset_id_to_contiguous_id": index_of}

    def find_in(self, other: "Classes") -> list[int | None]:
        """Each class's index in `other`, by name. Letter case and separators count only to tell two names apart."""
        exact = {name: i for i, name in enumerate(other.names)}
        loose = {plain_name(name): i for name, i in exact.items() if name not in self.names}
        return [exact.get(name, loose.get(plain_name(name))) for name in self.names]

    def labels_in(self, other: "Classes") -> list[int]:
        """`find_in` with -1 for a class that `other` lacks, which is how scoring marks one to pass over."""
        return [-1 if index is None else index for index in self.find_in(other)]


def typed_name(text: str) -> str:
    """A class's name as it was meant. Text that was pasted from a page has no-break spaces."""
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def plain_name(name: str) -> str:
    """Without letter case and the separators between words. Those in "A-" and "1-2" carry meaning, and stay."""
    return _BETWEEN_WORDS.sub("", name.strip()).casefold()


AITOD_CLASSES = Classes(
    names=("airplane", "bridge", "storage-tank", "ship", "swimming-pool", "vehicle", "person", "wind-mill"),
    ids=tuple(range(8)),
)
VISDRONE_CLASSES = Classes(
    names=("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"),
    ids=tuple(range(1, 11)),
)
