"""Records that show the same picture, and which of them to keep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from imageshards.environment import usable_cores
from imageshards.report.checks.alignment import Match
from imageshards.report.checks.altered import damaged_rows, find_altered
from imageshards.report.checks.boxes import repeated_crops
from imageshards.report.checks.catalog import Catalog, RecordInfo
from imageshards.report.checks.sketches import OUTLINE_RADIUS, are_copies
from imageshards.report.phases import Tracker, untracked

FEWEST_PLACEHOLDERS = 5
_CANDIDATES = 12
_HELD_OUT_FIRST = ("test", "validation", "train", None)
# As a share of a point's usual length: above the rounding of a batch, far below a re-encoding's effect.
_SAME_EMBEDDING = 1e-4
_AS_SHARP = 0.95  # within this, the noise of compression decides

Test = Callable[[int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Group:
    rows: tuple[int, ...]  # the one to keep comes first
    exact: bool
    changes: tuple[str, ...]  # beyond resizing and recompression
    conflict: bool  # its labels disagree
    leak: bool  # it spans splits
    placeholder: bool  # a picture that a server gives in place of any that is gone


def are_repeats(records: Sequence[RecordInfo]) -> bool:
    """Whether one image's records are alike, labels aside. One with another caption is no repeat."""
    contents = [(one.columns, None if one.boxes is None else one.boxes.tolist()) for one in records]
    return all(content == contents[0] for content in contents[1:])


def _best_first(
    copies: Sequence[list[int]], matches: Sequence[Match], entries: Sequence[RecordInfo]
) -> list[int]:
    """Orders copies: one in validation or test first; then by colour, size, lack of damage, sharpness and
    compression.
    """
    firsts = {row: rows[0] for rows in copies for row in rows}
    rows = sorted(firsts, key=lambda row: (_HELD_OUT_FIRST.index(entries[row].split), entries[row].uri))
    images = {row: image for row in rows if (image := entries[row].image)}
    if not images:
        return rows
    damaged = damaged_rows(matches)
    # Padding does not count towards a size. The estimate errs on the small side, so that an equal wins.
    unpadded = {match.whole: 0.9 * match.share for match in matches if match.padded}
    ranks = {
        row: (
            _HELD_OUT_FIRST.index(entries[row].split),
            image.grey,
            -image.area * unpadded.get(firsts[row], 1),
            firsts[row] in damaged,
        )
        for row, image in images.items()
    }
    best = min(ranks.values())
    sharp = _AS_SHARP * max(image.sharpness for row, image in images.items() if ranks[row] == best)
    return sorted(rows, key=lambda r: (ranks[r], images[r].sharpness < sharp, -images[r].file_size))


def _is_placeholder(members: Sequence[RecordInfo]) -> bool:
    """Many addresses gave it, and it looks like a notice or has no label in particular."""
    image = members[0].image
    if not image or image.flaw == "blank" or len({entry.uri for entry in members}) < FEWEST_PLACEHOLDERS:
        return False
    labellings = Counter(entry.label_ids for entry in members if entry.label_ids)
    return image.plain or (len(labellings) > 2 and 2 * max(labellings.values()) <= labellings.total())


def _group(copies: Sequence[list[int]], matches: Sequence[Match], entries: Sequence[RecordInfo]) -> Group:
    """One group out of sets of plain copies, which `matches` link by their first rows."""
    rows = _best_first(copies, matches, entries)
    members = [entries[row] for row in rows]
    labellings, splits = [entry.label_ids for entry in members if entry.label_ids], {e.split for e in members}
    changes = {
        "cropped": any(match.cropped for match in matches),
        "padded": any(match.padded for match in matches),
        "grey": any(match.greyed is not None for match in matches),
        "mirrored": any(match.turn >= 4 for match in matches),
        "turned": any(match.turn % 4 for match in matches),
        "watermarked": any(match.marked is not None for match in matches),
    }
    return Group(
        tuple(rows),
        exact=len({entry.image and entry.image.digest for entry in members}) == 1,
        changes=tuple(name for name, found in changes.items() if found),
        conflict=len(set(labellings)) > 1,
        leak=len(splits) > 1,
        placeholder=not matches and _is_placeholder(members),
    )


def _stars(
    rows: np.ndarray, places: np.ndarray, radius: float, test: Test, track: Tracker
) -> Iterator[list[int]]:
    """Each group is a row and those that match it directly, so a chain of video frames is not one group."""
    if len(rows) < 2:
        return
    tree, free = KDTree(places), np.ones(len(rows) + 1, bool)
    free[-1] = False  # the tree's index for "no neighbour"
    # An approximate search, or a tree of many look-alikes would be searched whole for each of them.
    nearest = tree.query(places, _CANDIDATES, eps=1, distance_upper_bound=2 * radius, workers=usable_cores())
    centres = np.flatnonzero(nearest[0][:, 1] <= radius)
    for centre in track(centres, "Looking for resized copies", len(centres)):
        if not free[centre]:
            continue
        star, distances, near = [centre], nearest[0][centre], nearest[1][centre]
        free[centre] = False
        while len(candidates := near[free[near] & (distances <= radius)]):
            matched = candidates[test(int(rows[centre]), rows[candidates])]
            free[matched] = False
            star.extend(matched)
            if 2 * len(matched) < len(candidates) or distances[-1] > radius:
                break
            distances, near = tree.query(places[centre], 4 * len(near), distance_upper_bound=radius)
        if len(star) > 1:
            yield rows[star].tolist()
        else:
            free[centre] = True


def _plain_copies(catalog: Catalog, track: Tracker) -> dict[int, list[int]]:
    """Each picture's rows, by the first of them: the same file, or resized, or recompressed."""
    images, sketches = catalog.images(), catalog.sketches
    by_digest = defaultdict(list)
    for row, image in images.items():
        by_digest[image.digest].append(row)
    # The largest first, since it is the likeliest original of the others.
    copies = {rows[0]: rows for rows in sorted(by_digest.values(), key=lambda rows: -images[rows[0]].area)}

    def same_picture(row: int, others: np.ndarray) -> np.ndarray:
        return are_copies(sketches[row].colours, np.array([sketches[other].colours for other in others]))

    firsts = np.array(list(copies), int)
    for centre, *others in _stars(firsts, catalog.outlines[firsts], OUTLINE_RADIUS, same_picture, track):
        copies[centre] += [row for other in others for row in copies.pop(other)]
    return copies


def _same_embeddings(catalog: Catalog) -> Iterator[list[int]]:
    """With no picture to look at, an identical embedding still gives away an identical file."""
    unseen = np.flatnonzero([entry.image is None for entry in catalog.entries])
    if catalog.points.shape[1] and not catalog.not_finite:
        points, radius = catalog.points, _SAME_EMBEDDING * max(float(catalog.lengths.mean()), 1)

        def same_point(row: int, others: np.ndarray) -> np.ndarray:
            return np.asarray(np.linalg.norm(points[others] - points[row], axis=1) <= radius)

        yield from _stars(unseen, points[unseen, :8], radius, same_point, untracked)


def find_duplicates(catalog: Catalog, track: Tracker = untracked) -> list[Group]:
    """The worst groups come first."""
    entries, copies = catalog.entries, _plain_copies(catalog, track)
    groups = []
    for matches in find_altered(catalog, np.array(list(copies), int), track):
        firsts = {row for match in matches for row in (match.whole, match.part)}
        groups.append(_group([copies.pop(row) for row in sorted(firsts)], matches, entries))
    plain = (rows for rows in (*copies.values(), *_same_embeddings(catalog)) if len(rows) > 1)
    groups += (_group([rows], (), entries) for rows in plain)
    return sorted(groups, key=lambda g: (-g.conflict, -g.leak, -len(g.rows), entries[g.rows[0]].uri))


def find_repeated_crops(entries: Sequence[RecordInfo]) -> list[Group]:
    groups = []
    for rows in repeated_crops(entries):
        conflict = len({entries[row].label_ids for row in rows}) > 1
        groups.append(Group(tuple(rows), False, (), conflict, leak=False, placeholder=False))
    return groups


def originals(count: int, groups: Sequence[Group]) -> np.ndarray:
    """For each row, the row that is kept in its place: itself, unless it is a copy."""
    kept = np.arange(count)
    for group in groups:
        kept[list(group.rows)] = group.rows[0]
    return kept
