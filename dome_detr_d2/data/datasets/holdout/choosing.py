"""Puts images on the two sides, so that no link joins the sides and an image's side does not depend on the others.

An image's hash gives its side, and a group (a connected component) mostly has like hashes. Where a group disagrees, its
minority is used on neither side: following the majority would move it across whenever a new image tips the balance.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ..history import NEITHER, TRAIN, VAL

SHARE = 0.1
_LEAST_SHARE, _USUAL_LIMIT, _HARD_LIMIT = 0.02, 0.25, 0.5


class Chooser:
    """
    Args:
        hashes: from 0 to 1. Those under a tenth are for validation.
        links: (images, images), symmetric.
        objects: (images, classes), whether the image shows the class.
        given: each image's side if that is settled, and else "".
    """

    def __init__(self, hashes: np.ndarray, links: csr_array, objects: np.ndarray, given: np.ndarray) -> None:
        self.hashes = hashes
        self.links = links
        self.objects = objects
        self.given = given
        self.is_free = given == ""
        self.group = connected_components(links, directed=False)[1]
        self.sizes = np.bincount(self.group)
        self.members = np.split(np.argsort(self.group, kind="stable"), self.sizes.cumsum()[:-1])
        self.sides = given.astype(object)

    def choose(self) -> np.ndarray:
        """Each image's side."""
        self._assign_by_hash()
        # With few groups, validation may be too large or small. Only then does a side depend on the other images.
        self._limit()
        self._keep_apart(TRAIN, VAL)
        if self._is_short() and self.is_free.any():
            self._add_groups()
        if not self.objects[self.sides == VAL].any() and self.is_free.all():
            self._cut_largest_group()
        return self.sides

    def add_to_training(self) -> np.ndarray:
        """Each image's side, if validation is to stay as it was given."""
        self.hashes = np.ones_like(self.hashes)
        self._assign_by_hash()
        return self.sides

    def cuts_a_group(self) -> bool:
        return bool(np.isin(self.group[self.sides == VAL], self.group[self.sides == TRAIN]).any())

    def _assign_by_hash(self) -> None:
        total = len(self.hashes)
        picked = np.where(self.is_free, self.hashes < SHARE, self.given == VAL)
        votes = np.where(picked, 1, -1) * np.where(self.is_free, 1, total) * (self.given != NEITHER)
        agrees = picked == (np.bincount(self.group, votes) >= 0)[self.group]
        # A group that holds most of the dataset, such as one survey's tiles, is divided where no link crosses.
        stays = agrees | (self.sizes > _HARD_LIMIT * total)[self.group]
        self.sides[self.is_free] = np.where(stays, np.where(picked, VAL, TRAIN), NEITHER)[self.is_free]
        self._keep_apart(VAL, TRAIN)
        self._keep_apart(TRAIN, VAL)

    def _limit(self) -> None:
        """Returns to training the groups that make validation too large, or that would take the last of a class."""
        picked = self.is_free & (self.sides == VAL)
        self.sides[picked] = TRAIN
        room, left = _USUAL_LIMIT * len(self.hashes) - (self.sides == VAL).sum(), self._training_objects()
        for group in self._sorted_by_hash(np.unique(self.group[picked])):
            some = self.members[group][picked[self.members[group]]]
            if len(some) <= room and _leaves_every_class(left, taken := self.objects[some].sum(0)):
                self.sides[some], room, left = VAL, room - len(some), left - taken

    def _add_groups(self) -> None:
        self.sides[self.is_free & ~np.isin(self.group, self.group[self.sides == VAL])] = TRAIN
        untouched = np.setdiff1d(self.group[self.objects.any(1)], self.group[~self.is_free | (self.sides == VAL)])
        is_large = self.sizes > _USUAL_LIMIT * len(self.hashes)
        for group in sorted(self._sorted_by_hash(untouched), key=lambda x: is_large[x]):
            some = self.members[group]
            fits = (self.sides == VAL).sum() + len(some) <= _HARD_LIMIT * len(self.hashes)
            if fits and _leaves_every_class(self._training_objects(), self.objects[some].sum(0)):
                self.sides[some] = VAL
                if not self._is_short():
                    return

    def _cut_largest_group(self) -> None:
        """Holds out one end of it, such as a flight's last frames, unless most of the rest overlaps that end."""
        members = self.members[self.sizes.argmax()]
        from_one_end = members[reverse_cuthill_mckee(self.links[members][:, members], symmetric_mode=True)[::-1]]
        self.sides[from_one_end[: round(SHARE * len(members))]] = VAL
        self._keep_apart(TRAIN, VAL)
        keeps_classes = self._training_objects()[self.objects.any(0)].all()
        if (self.sides == TRAIN).mean() < _HARD_LIMIT or not keeps_classes or not self.objects[self.sides == VAL].any():
            self.sides[:] = TRAIN

    def _keep_apart(self, side: str, other: str) -> None:
        """Takes from `side` the images that have a link to `other`."""
        linked = self.links @ (self.sides == other)
        self.sides[self.is_free & (self.sides == side) & linked] = NEITHER

    def _is_short(self) -> bool:
        return (self.sides[self.objects.any(1)] == VAL).mean() < _LEAST_SHARE

    def _training_objects(self) -> np.ndarray:
        return self.objects[self.sides == TRAIN].sum(0)

    def _sorted_by_hash(self, groups: np.ndarray) -> np.ndarray:
        """By each group's lowest hash, which a new image seldom changes, unlike the mean."""
        return groups[np.argsort([self.hashes[self.members[group]].min() for group in groups], kind="stable")]


def _leaves_every_class(in_training: np.ndarray, taken: np.ndarray) -> bool:
    return bool(((taken == 0) | (taken < in_training)).all())
