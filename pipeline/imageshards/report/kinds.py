"""The kinds of finding that can be acted on."""

from imageshards.errors import InputError

# The gravest first.
FLAWS = {
    "placeholder": "a placeholder",
    "blank": "blank",
    "dark": "too dark",
    "bright": "too bright",
    "tiny": "tiny",
    "odd_shape": "oddly shaped",
    "blurred": "blurred",
}
ALL = ("copies", "overlap", *FLAWS, "labels", "suggestions")
EVALUATION = "evaluation"  # no finding: it lets the others act on validation and test too
KINDS = (*ALL, "captions", "outliers", EVALUATION)
# No picture that can be learnt from is lost by these, and no label is changed on a model's word.
DEFAULT_KINDS = ("copies", "overlap", "placeholder")


def kinds_named(text: str) -> tuple[str, ...]:
    """The kinds that the text of --accept names."""
    sets = {kind: (kind,) for kind in KINDS} | {"flaws": tuple(FLAWS), "all": ALL, "none": ()}
    if unknown := [name for name in text.split("+") if name not in sets]:
        raise InputError(f"--accept has no {unknown[0]!r}. Join any of these with +: {', '.join(sets)}.")
    return tuple(kind for kind in KINDS if any(kind in sets[name] for name in text.split("+")))
