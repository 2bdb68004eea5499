"""cleanlab and cleanvision on a Parquet data set. Their own environment runs this: TOOL PREFIX OUTPUT."""

import glob
import json
import sys
from typing import Any

import numpy as np
import pyarrow.parquet as pq

_FLAWS = {
    "blurry": "blurred",
    "dark": "dark",
    "light": "bright",
    "low_information": "blank",
    "odd_size": "tiny",
    "odd_aspect_ratio": "odd_shape",
}


def cleanlab(table: Any) -> dict[str, Any]:
    """Datalab, given the probabilities of a logistic regression whose regularisation is tuned."""
    from cleanlab import Datalab
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.preprocessing import normalize, scale

    uris, labels = np.array(table["image_uri"]), np.array(table["label"])
    vectors = np.array(table["embedding"].to_pylist())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    tries = (
        cross_val_predict(LogisticRegression(C=c), features, labels, cv=folds, method="predict_proba")
        for features, strengths in ((scale(vectors), (0.001, 0.01, 0.1)), (normalize(vectors), (1, 10, 100)))
        for c in strengths
    )
    lab = Datalab({"label": labels}, label_name="label")
    lab.find_issues(
        features=vectors,
        pred_probs=min(tries, key=lambda chances: log_loss(labels, chances)),
        issue_types={"label": {}, "near_duplicate": {}},
    )
    issues = lab.get_issues("label").sort_values("label_score")
    near = lab.get_info("near_duplicate")["near_duplicate_sets"]
    return {
        "groups": [uris[[row, *others]].tolist() for row, others in enumerate(near) if len(others)],
        "suspects": uris[issues.index].tolist(),
        "likely": uris[issues.index[issues["is_label_issue"]]].tolist(),
    }


def cleanvision(table: Any) -> dict[str, Any]:
    from cleanvision import Imagelab

    lab = Imagelab(filepaths=table["image_uri"].to_pylist())
    lab.find_issues()
    found = {flaw: lab.issues.index[lab.issues[f"is_{theirs}_issue"]] for theirs, flaw in _FLAWS.items()}
    return {
        "groups": [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]],
        "flaws": {uri: flaw for flaw, uris in found.items() for uri in uris},
    }


if __name__ == "__main__":
    tool, prefix, output = sys.argv[1:]
    shards = pq.read_table(sorted(glob.glob(f"{glob.escape(prefix)}-*.parquet")))
    with open(output, "w") as file:
        json.dump({"cleanlab": cleanlab, "cleanvision": cleanvision}[tool](shards), file)
