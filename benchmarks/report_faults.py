"""What the report finds of the faults planted in the flowers, beside cleanlab and cleanvision.

python -m benchmarks.report_faults [--only findings|cleaning] [--model resnet50] [--seed 2027]
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imageshards
from benchmarks.bench import ROOT
from benchmarks.measure import print_table, run
from benchmarks.report_planted import (
    COPIES,
    FLAWS,
    KEPT,
    REPORTED_SEED,
    WRONG_LABELS,
    Planted,
    planted_dataset,
)
from imageshards.report.kinds import ALL
from imageshards.report.writing import write_report

_PEERS = ("cleanlab[datalab]==2.9.0", "cleanvision==0.3.7")
_FOLDS = 4


@dataclass(frozen=True)
class Found:
    """One tool's findings, by path."""

    groups: list[list[str]]
    flaws: dict[str, str] = field(default_factory=dict)
    suspects: list[str] = field(default_factory=list)  # the likeliest first
    likely: list[str] = field(default_factory=list)  # those that it flags

    @classmethod
    def by_report(cls, prefix: Path) -> "Found":
        found = json.loads((prefix.parent / f"_{prefix.name}/report.json").read_text())
        return cls(
            [[one["image_uri"] for one in group["records"]] for group in found["duplicates"]],
            {one["image_uri"]: one["flaws"][0] for one in found["flaws"]},
            [one["image_uri"] for one in found["suspect_labels"]],
            [one["image_uri"] for one in found["suspect_labels"] if one["likely"]],
        )

    def pairs(self) -> set[frozenset[str]]:
        return {frozenset(pair) for group in self.groups for pair in combinations(group, 2)}


def _peer(tool: str, prefix: Path) -> tuple[Found, float]:
    python, output = KEPT / "peers/bin/python", KEPT / f"{tool}.json"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", KEPT / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PEERS], check=True)
    command: list[str | Path] = [python, ROOT / "benchmarks/report_peers.py", tool, prefix, output]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    return Found(**json.loads(output.read_text())), time.perf_counter() - started


def _of(found: Collection[object], wanted: Collection[object]) -> str:
    return f"{sum(one in found for one in wanted)} of {len(wanted)}"


def _precision(listed: Collection[object], right: Collection[object]) -> str:
    hits = sum(one in right for one in listed)
    return f"{hits / len(listed):.0%} ({len(listed) - hits} false)" if listed else "none listed"


def _scores(found: Found, truth: Planted, lengths: Mapping[str, int]) -> dict[str, str]:
    pairs, scores = found.pairs(), {}
    for kind in COPIES:
        scores[f"copies: {kind}"] = _of(pairs, truth.pairs(kind))
    leaks = [pair for pair in truth.pairs() if len({truth.splits[path] for path in pair}) > 1]
    scores["all copies"], scores["of those, leaks"] = _of(pairs, truth.pairs()), _of(pairs, leaks)
    pairs = truth.judged(pairs)
    scores["precision of the pairs"] = _precision(pairs, {p for p in pairs if truth.is_one_photo(p)})
    if found.flaws:
        # Under any name, since a blank image is also a blurred one, and a placeholder is a duplicate.
        flagged = {*found.flaws, *(p for group in found.groups for p in group if len(group) >= 5)}
        for kind in (*FLAWS, "placeholder"):
            paths = [path for path, flaw in truth.flaws.items() if flaw == kind]
            scores[f"flaw: {kind.replace('_', ' ')}"] = _of(flagged, paths)
        scores["precision of the flaws"] = _precision(found.flaws, truth.flaws)
    if suspects := truth.unflawed(found.suspects):
        for name, length in lengths.items():
            scores[f"wrong labels in a list of {length} ({name})"] = _of(
                suspects[:length], truth.wrong_labels
            )
        scores["precision of the flagged labels"] = _precision(
            truth.unflawed(found.likely), truth.wrong_labels
        )
    return scores


def findings(truth: Planted, prefix: Path) -> None:
    seconds = run(["-m", "imageshards", "report", prefix]).seconds
    tools = {"imageshards": (Found.by_report(prefix), seconds)}
    tools |= {tool: _peer(tool, prefix) for tool in ("cleanlab", "cleanvision")}
    lengths = {"as many as planted": WRONG_LABELS}
    lengths |= {f"as {t} flags": len(truth.unflawed(f.likely)) for t, (f, _) in tools.items() if f.likely}
    columns = [_scores(found, truth, lengths) | {"time": f"{s:.1f} s"} for found, s in tools.values()]
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    print_table(f"Found among {len(truth.labels)} images", ["", *tools], rows)


def _predictions(prefix: Path, vectors: np.ndarray) -> np.ndarray:
    arrays = imageshards.load_arrays(prefix)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
    return np.array(arrays.label_names)[classifier.fit(arrays.inputs, arrays.labels).predict(vectors)]


def _cleaned(truth: Planted, prefix: Path, given: Mapping[str, str], fold: int) -> tuple[int, int, int]:
    """How many of a fold's photos are labelled rightly before and after, and how many there are."""
    whole = imageshards.load_arrays(prefix, "all")
    vectors = dict(zip(whole.image_uris, whole.inputs, strict=True))
    settings = json.loads((prefix.parent / f"_{prefix.name}/dataset.json").read_text())["settings"]
    fold_of = {content: n % _FOLDS for n, content in enumerate(sorted(set(truth.contents.values())))}
    unseen = {path for path in truth.labels if fold_of[truth.contents[truth.photos[path]]] == fold}
    scored = sorted(path for path in unseen if truth.photos[path] == path)
    answers, questions = [truth.labels[path] for path in scored], np.array([vectors[p] for p in scored])
    with tempfile.TemporaryDirectory() as folder:
        copy, manifest = shutil.copytree(prefix.parent, Path(folder, "out")) / prefix.name, Path(folder, "m")
        with manifest.open("w", newline="") as file:
            csv.writer(file).writerows(row for row in given.items() if row[0] not in unseen)
        settings |= {"input_path": manifest, "output_path": copy}
        imageshards.run(**settings | {"overwrite": True})
        before = int((_predictions(copy, questions) == answers).sum())
        imageshards.run(output_path=copy, edits=write_report(copy, accept=ALL).edits)
        return before, int((_predictions(copy, questions) == answers).sum()), len(scored)


def cleaning(truth: Planted, prefix: Path) -> None:
    """Each seed draws other wrong labels, and scores another fold, which the report does not see."""
    names, rows = sorted(set(truth.labels.values())), []
    for share in (0.05, 0.2):
        results = []
        for seed in range(_FOLDS):
            dice = random.Random(seed)
            wrong = dice.sample(sorted(truth.labels), round(share * len(truth.labels)))
            given = truth.labels | {p: dice.choice([n for n in names if n != truth.labels[p]]) for p in wrong}
            results.append(_cleaned(truth, prefix, given, seed))
        before, after, count = np.sum(results, axis=0)
        gains = ", ".join(f"{100 * (new - old) / photos:+.1f}" for old, new, photos in results)
        rows.append([f"{share:.0%}", f"{before / count:.1%}", f"{after / count:.1%}", gains])
    print_table(
        "Accuracy on true labels", ["wrong labels", "before", "after --accept all", "gain by seed"], rows
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report_faults")
    parser.add_argument("--only", choices=["findings", "cleaning"])
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--seed", type=int, default=REPORTED_SEED)
    args = parser.parse_args(argv)
    truth, prefix = planted_dataset(args.model, args.seed)
    if args.only != "cleaning":
        findings(truth, prefix)
    if args.only != "findings":
        cleaning(truth, prefix)


if __name__ == "__main__":
    main()
