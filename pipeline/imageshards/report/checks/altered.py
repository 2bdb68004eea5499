"""Copies that were cropped, padded, mirrored, turned, watermarked or made grey.

The embeddings and the colours each name a few candidates for an image, and the pixels decide.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice

import numpy as np
from more_itertools import chunked, sliced

from imageshards.report.checks import alignment
from imageshards.report.checks.alignment import Guess, Match
from imageshards.report.checks.catalog import Catalog
from imageshards.report.checks.neighbours import nearest_pairs
from imageshards.report.phases import Tracker, in_threads

_NEIGHBOURS, _GUESSES_AN_IMAGE = 3, 2
_LEAST_PALETTE, _LEAST_SCORE = 0.8, 0.62  # the cosines below which no copy was seen


def _candidates(catalog: Catalog, rows: np.ndarray, track: Tracker) -> list[tuple[int, np.ndarray]]:
    """Rows, each with those that may be a part of it."""
    spaces = [vectors for vectors in (catalog.palettes, catalog.points) if vectors.shape[1]]
    is_grey = np.array([bool(entry.image and entry.image.grey) for entry in catalog.entries])
    if 0 < is_grey[rows].sum() < len(rows):
        spaces.append(catalog.coarse)  # a grey copy has other colours, and the same shapes
    nearest = in_threads(
        lambda v: nearest_pairs(v[rows], _NEIGHBOURS), spaces, "Pairing similar images", track
    )
    pairs = rows[np.concatenate(list(nearest))]
    likeness = [np.vecdot(*catalog.palettes[some.T].astype(np.float32)) for some in sliced(pairs, 8192)]
    pairs = pairs[(np.concatenate(likeness) >= _LEAST_PALETTE) | (is_grey[pairs].sum(axis=1) == 1)]
    pairs = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)
    wholes, starts = np.unique(pairs[:, 0], return_index=True)
    return list(zip(wholes.tolist(), np.split(pairs[:, 1], starts)[1:], strict=True))


def _guesses(catalog: Catalog, candidates: Sequence[tuple[int, np.ndarray]]) -> list[Guess]:
    made = (
        alignment.guesses(whole, catalog.sketches[whole].grey, parts, catalog.coarse[parts])
        for whole, parts in candidates
    )
    return [guess for guess in chain.from_iterable(made) if guess.score >= _LEAST_SCORE]


def _best(guesses: Iterator[Guess]) -> list[Guess]:
    """A few for each part."""
    by_part = groupby(sorted(guesses, key=lambda g: (g.part, -g.score)), lambda guess: guess.part)
    return [guess for _, some in by_part for guess in islice(some, _GUESSES_AN_IMAGE)]


def _matches(catalog: Catalog, guesses: Sequence[Guess]) -> list[Match]:
    if not guesses:
        return []
    wholes, parts = [catalog.sketches[g.whole] for g in guesses], [catalog.sketches[g.part] for g in guesses]

    def is_labelled_apart(match: Match) -> bool:
        first, second = catalog.entries[match.whole].label_ids, catalog.entries[match.part].label_ids
        return bool(first and second and first != second)

    # Under different labels, a mark or the colour may be the very thing that is labelled, such as a defect.
    matches = alignment.confirmed(guesses, wholes, parts)
    return [one for one in matches if (one.marked, one.greyed) == (None, None) or not is_labelled_apart(one)]


def damaged_rows(matches: Sequence[Match]) -> set[int]:
    """The rows of the copies that lost something of the picture."""
    changed = (row for match in matches for row in (match.marked, match.greyed) if row is not None)
    return {*changed, *(match.part for match in matches if match.cropped)}


def _stars(catalog: Catalog, matches: Sequence[Match], rows: np.ndarray) -> Iterator[list[Match]]:
    """The matches of one row each, so that a chain of video frames is not one group."""
    known: dict[int, dict[int, Match]] = defaultdict(dict)
    for match in matches:
        known[match.whole][match.part] = known[match.part][match.whole] = match
    free, damaged = set(known), damaged_rows(matches)
    for centre in sorted((row for row in rows.tolist() if row in known), key=damaged.__contains__):
        star: list[Match] = []
        tried, latest = {centre}, {centre} & free
        while reached := sorted({other for row in latest for other in known[row] if other in free} - tried):
            tried.update(reached)
            found = [known[centre][row] for row in reached if row in known[centre]]
            if indirect := [row for row in reached if row not in known[centre]]:
                found += _matches(catalog, _guesses(catalog, [(centre, np.array(indirect))]))
            latest = {row for match in found for row in (match.whole, match.part)}
            free -= latest
            star += found
        if star:
            yield star


def find_altered(catalog: Catalog, rows: np.ndarray, track: Tracker) -> list[list[Match]]:
    """The matches that make up each group among `rows`, of which the likeliest originals come first."""
    if len(rows) < 2:
        return []
    candidates = list(chunked(_candidates(catalog, rows, track), 64))
    guessed = in_threads(lambda some: _guesses(catalog, some), candidates, "Trying crops and turns", track)
    guesses = list(chunked(_best(chain.from_iterable(guessed)), 32))
    matched = in_threads(lambda some: _matches(catalog, some), guesses, "Comparing pixels", track)
    return list(_stars(catalog, list(chain.from_iterable(matched)), rows))
