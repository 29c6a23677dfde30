"""Puts images on the two sides, so that no link joins the sides and an image's side does not depend on the others.

Each image draws a lot from what it is itself, and linked images mostly draw alike. Where they do not, the minority is
used on neither side: letting it follow the majority would move it across whenever a new image tips the balance.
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
        lots: from 0 to 1. Those under a tenth are for validation.
        links: (images, images), symmetric.
        objects: (images, classes), whether the image shows the class.
        given: each image's side if that is settled, and else "".
    """

    def __init__(self, lots: np.ndarray, links: csr_array, objects: np.ndarray, given: np.ndarray) -> None:
        self.lots = lots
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
        self._follow_lots()
        # With few groups the lots may give too much or too little. Only then does a side depend on the other images.
        self._limit()
        self._keep_apart(TRAIN, VAL)
        if self._is_short() and self.is_free.any():
            self._add_groups()
        if not self.objects[self.sides == VAL].any() and self.is_free.all():
            self._cut_largest_group()
        return self.sides

    def add_to_training(self) -> np.ndarray:
        """Each image's side, if validation is to stay as it was given."""
        self.lots = np.ones_like(self.lots)
        self._follow_lots()
        return self.sides

    def cuts_a_group(self) -> bool:
        return bool(np.isin(self.group[self.sides == VAL], self.group[self.sides == TRAIN]).any())

    def _follow_lots(self) -> None:
        total = len(self.lots)
        drawn = np.where(self.is_free, self.lots < SHARE, self.given == VAL)
        votes = np.where(drawn, 1, -1) * np.where(self.is_free, 1, total) * (self.given != NEITHER)
        agrees = drawn == (np.bincount(self.group, votes) >= 0)[self.group]
        # A group that holds most of the dataset, such as one survey's tiles, is divided where no link crosses.
        stays = agrees | (self.sizes > _HARD_LIMIT * total)[self.group]
        self.sides[self.is_free] = np.where(stays, np.where(drawn, VAL, TRAIN), NEITHER)[self.is_free]
        self._keep_apart(VAL, TRAIN)
        self._keep_apart(TRAIN, VAL)

    def _limit(self) -> None:
        """Returns to training the groups that make validation too large, or that would take the last of a class."""
        drawn = self.is_free & (self.sides == VAL)
        self.sides[drawn] = TRAIN
        room, left = _USUAL_LIMIT * len(self.lots) - (self.sides == VAL).sum(), self._training_objects()
        for group in self._by_lot(np.unique(self.group[drawn])):
            some = self.members[group][drawn[self.members[group]]]
            if len(some) <= room and _spares_every_class(left, taken := self.objects[some].sum(0)):
                self.sides[some], room, left = VAL, room - len(some), left - taken

    def _add_groups(self) -> None:
        self.sides[self.is_free & ~np.isin(self.group, self.group[self.sides == VAL])] = TRAIN
        untouched = np.setdiff1d(self.group[self.objects.any(1)], self.group[~self.is_free | (self.sides == VAL)])
        for group in sorted(self._by_lot(untouched), key=lambda x: self.sizes[x] > _USUAL_LIMIT * len(self.lots)):
            some = self.members[group]
            fits = (self.sides == VAL).sum() + len(some) <= _HARD_LIMIT * len(self.lots)
            if fits and _spares_every_class(self._training_objects(), self.objects[some].sum(0)):
                self.sides[some] = VAL
                if not self._is_short():
                    return

    def _cut_largest_group(self) -> None:
        """One end of it is held out, such as a flight's last frames, unless most of the rest overlaps that."""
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

    def _by_lot(self, groups: np.ndarray) -> np.ndarray:
        """By each one's lowest lot, which a new image seldom changes. It would always change their mean."""
        return groups[np.argsort([self.lots[self.members[group]].min() for group in groups], kind="stable")]


def _spares_every_class(in_training: np.ndarray, taken: np.ndarray) -> bool:
    return bool(((taken == 0) | (taken < in_training)).all())
