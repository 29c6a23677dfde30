"""A dataset with a label file for each image: YOLO, Pascal VOC, VisDrone or DOTA."""

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path, PurePath

from ....errors import UserError
from ....io.files import comparable
from ....io.pictures import is_our_picture
from ....structures.classes import Classes
from ..checks import check_boxes, measure_image
from ..formats import yolo
from ..formats.meaning import check_doubts, first_with_corners
from ..records import Problems, Record, Split
from ..splits import UNSPLIT, is_split_word, split_of
from .assigning import Assignment, assign, check_named_folders, images_by_split, listed_members, members_by_name
from .declaration import Declaration, find_name_lists
from .declared import Declared
from .inventory import Inventory
from .label_files import READERS, LabelFiles
from .naming import name_classes
from .pairing import pair_labels, yolo_label_folder

_BOX_ORIGINS = {"YOLO": "the centre", "VisDrone": "the top left corner"}  # The formats that give a point and a size.


class LabelReader:
    """Reads the label files of one format."""

    def __init__(
        self, kind: str, labels: list[PurePath], texts: list[PurePath], inventory: Inventory, declared: Declared
    ) -> None:
        self.format, self.labels, self.problems = kind, labels, Problems()
        self._texts, self._inventory, self._declared = texts, inventory, declared
        self._all_images = inventory.images()
        wanted = declared.assignment.split_by_image if declared.assignment else None
        self.label_of = pair_labels(labels, self._all_images, inventory, wanted)
        self.images = self.label_of.keys()
        self.is_declared = declared.source is not None

    def __str__(self) -> str:
        declared = f" that {self._declared.source.name} declares" if self._declared.source else ""
        example = next(iter(self.label_of.values()))
        return f"the {len(self.label_of)} {self.format} label files{declared}, such as {example}"

    @cached_property
    def splits(self) -> dict[str, Split]:
        """By their names on disk."""
        self.problems.include(self._declared.problems)
        assignment = self._declared.assignment or self._undeclared_splits()
        labelled = dict.fromkeys(filter(None, map(assignment.split_by_image.get, self.label_of)))
        for key in ("train", "val"):
            if self.is_declared and key in assignment.names and key not in labelled:
                raise UserError(f"{self._declared.source}: no image that it gives for {key} has a label file.")
        split_by_image = assignment.split_by_image if labelled else dict.fromkeys(self._all_images, UNSPLIT)
        splits = {key: Split([], Classes((), ())) for key in labelled or [UNSPLIT]}

        declarations = self._declarations()
        keypoints = max((declaration.keypoint_values for declaration in declarations), default=0)
        read = partial(yolo.read_labels, keypoint_values=keypoints) if keypoints else READERS[self.format].read_labels
        sources: dict[str, list[Path]] = {key: [] for key in splits}
        for image, key in self._images_to_read(split_by_image, splits):
            path, problems = self._inventory.path(image), splits[key].problems
            if size := measure_image(path, problems):
                record: Record = {"image_id": image.as_posix(), "file_name": str(path), "annotations": [], **size}
                splits[key].records.append(record)
                sources[key].append(self._inventory.path(self.label_of.get(image, image)))
                if image in self.label_of:
                    read(sources[key][-1], record, problems)
                else:
                    problems.note("images without a label file, which in YOLO's format show no objects", image)

        self._note_unused_labels(split_by_image, splits)
        for key, split in splits.items():
            self._check_meaning(split.records, sources[key])
        name_classes(list(splits.values()), self.format, declarations, self.problems)
        for key, split in splits.items():
            _shorten_ids(split)
            check_boxes(split, sources[key])
        return {assignment.names.get(key, key): split for key, split in splits.items()}

    def _check_meaning(self, records: list[Record], sources: list[Path]) -> None:
        check_doubts(records)
        if (
            self.format in _BOX_ORIGINS
            and (i := first_with_corners(records, centred=self.format == "YOLO")) is not None
        ):
            raise UserError(
                f"{sources[i]}: its boxes and others leave their images, and all would fit as two corners. "
                f"{self.format}'s rows have {_BOX_ORIGINS[self.format]}, then the width and height. Convert them."
            )

    def _images_to_read(
        self, split_by_image: dict[PurePath, str], splits: dict[str, Split]
    ) -> Iterator[tuple[PurePath, str]]:
        """The images to read, each with its split. Those left out are noted as problems."""
        backgrounds = self._backgrounds(split_by_image)
        partly_given = {
            above for folder in {image.parent for image in split_by_image} for above in (folder, *folder.parents)
        }
        for image in self._all_images:
            key, is_known = split_by_image.get(image, ""), image in self.label_of or image in backgrounds
            if image not in self.label_of and is_our_picture(self._inventory.path(image)):
                continue
            if is_known and key in splits:
                yield image, key
            elif not key and (source := self._declared.source):
                folder = next((above for above in reversed(image.parents) if above not in partly_given), image.parent)
                self.problems.note(f"images in {folder.as_posix()}/ that {source.name} does not give, left out", image)
            elif not key and is_known:
                self.problems.note("images that are in no split, left out", image)
            else:
                problems = splits[key].problems if key in splits else self.problems
                problems.note("images without a label file, left out", image)

    def _declarations(self) -> list[Declaration]:
        """A YAML file that the user chose, and that names the classes, overrules the lists of names."""
        given = self._declared.declarations
        if self.format not in ("YOLO", "VisDrone"):
            return []
        return given if self._declared.chosen and given[0].names else given + find_name_lists(self._inventory)

    def _undeclared_splits(self) -> Assignment:
        root, label_of = self._inventory.root, self.label_of
        folders = {image.parent for image in label_of}
        images = [image for image in self._all_images if image.parent in folders]
        listed = listed_members(self._inventory, self._texts, images, self.problems)
        in_lists = set[PurePath]().union(*images_by_split(listed).values())
        # A folder's name counts only for a split that has no list.
        named = members_by_name(label_of, (image for image in images if image not in in_lists))
        named = {split: own for split, own in named.items() if split not in listed}
        check_named_folders(named, label_of, root, self.problems)
        if listed and "train" not in listed | named:  # The remaining images are then for training.
            rest = set(images).difference(in_lists, *images_by_split(named).values())
            listed["train"] = {PurePath(): rest}
        assignment = assign(named | listed, self.problems)

        stray = next((image for image in label_of if image not in assignment.split_by_image), None)
        if stray and assignment.names and "train" not in assignment.names:
            raise UserError(f"{root / stray} is in no split, and there is no train split. Name its folder train.")
        hints = list(named.get("train", {}))
        if stray and hints and not any(is_split_word(folder.name) for folder in hints):
            raise UserError(
                f"{root}: the name of {hints[0]} suggests the train split, but {stray.parent} is labelled too and in "
                f"none. Say what is meant in a YAML file, with a line such as `train: [{hints[0]}, {stray.parent}]`."
            )
        return assignment

    def _backgrounds(self, split_by_image: dict[PurePath, str]) -> Collection[PurePath]:
        """The images for which a missing label file means no objects, as in YOLO's format only.

        These are the images beside labelled ones, and declared ones unless named like a labelled image, as masks are.
        """
        if self.format != "YOLO":
            return ()
        folders = {image.parent for image in self.label_of}
        stems = {comparable(image.stem) for image in self.label_of}
        declared = split_by_image if self.is_declared else {}
        return {
            image
            for image in self._all_images
            if image.parent in folders or (image in declared and comparable(image.stem) not in stems)
        }

    def _note_unused_labels(self, split_by_image: dict[PurePath, str], splits: dict[str, Split]) -> None:
        unused = sorted(set(self.labels) - set(self.label_of.values()))
        left_out = {comparable(image.stem) for image in self._all_images if image not in split_by_image}
        for label in unused:
            if not (self.is_declared and comparable(label.stem) in left_out):  # Else its image is noted already.
                split = splits.get(split_of(label.parent) or UNSPLIT)
                (split or self).problems.note("label files without an image, left out", label)


def label_readers(files: LabelFiles, inventory: Inventory, declared: Declared) -> list[LabelReader]:
    """One for each format whose files label images. A YAML file declares YOLO's, if there are any."""
    labels = {kind: files.of(kind) for kind in files.by_format}
    if declared.assignment and "YOLO" in labels:
        # Every file in YOLO's label folders is read as YOLO's, so that another format there is refused, not skipped.
        usual = set(map(yolo_label_folder, {image.parent for image in declared.assignment.split_by_image}))
        misfits = {file for kind in ("VisDrone", "DOTA") for file in labels.get(kind, []) if file.parent in usual}
        reader = LabelReader("YOLO", sorted(misfits.union(labels["YOLO"])), files.texts, inventory, declared)
        if reader.label_of:
            return [reader]
    labels = labels or {kind: files.of(kind) for kind in ("YOLO", "Pascal VOC")}
    readers = [LabelReader(kind, own, files.texts, inventory, declared) for kind, own in labels.items()]
    return [reader for reader in readers if reader.label_of]


def _shorten_ids(split: Split) -> None:
    """An image's id is its stem, if that tells the split's images apart, and else its path."""
    stems = [PurePath(record["file_name"]).stem for record in split.records]
    if len(set(stems)) == len(stems):
        for record, stem in zip(split.records, stems, strict=True):
            record["image_id"] = stem
