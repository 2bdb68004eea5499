"""From the job's counts to what `dataset.json` will say, with its warnings."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

from imageshards.counts import COUNTERS, SHARED_TARGET, Counts, commonest_first
from imageshards.errors import InputError
from imageshards.inputs.trees.unread import is_about_the_set
from imageshards.objects import ObjectCounts, ObjectSpec
from imageshards.output import Split, Summary
from imageshards.output.digests import digest
from imageshards.output.edits import DecisionCounts
from imageshards.output.labels import label_warnings
from imageshards.output.schema import OutputSettings
from imageshards.rows import SPLITS
from imageshards.steps.plan import OutputPlan
from imageshards.storage import redact
from imageshards.wording import counted


def _warnings(counts: Counts) -> Iterator[str]:
    if counts.skipped_files:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.skipped_files.items()))
        counted_names = [path for path in sorted(counts.skipped_names) if not is_about_the_set(path)]
        named = ", ".join(path.rpartition("/")[2] for path in counted_names[:3])
        yield f"Files were skipped: {kinds}" + (f", such as {named}." if named else ".")
    if counts.unchecked:
        hosts = ", ".join(commonest_first(counts.unchecked, 3))
        kept = counted(counts.unchecked.total(), "record stays as it was", "records stay as they were")
        yield f"{kept}, since no usable answer came from {hosts}. The next run asks again."
    shared = Counter(
        {t: n for t, n in counts.redirects.items() if len(counts.redirected[t]) >= SHARED_TARGET}
    )
    for target, rows in commonest_first(shared, 3).items():
        yield (
            f"{rows:,} URLs, such as {min(counts.redirected[target])}, redirect to one and the same picture, "
            "which may stand for removed images. They became records: `imageshards report` shows it."
        )


def summarize(counts: Counts, output_plan: OutputPlan, settings: OutputSettings, run_id: str) -> Summary:
    image = None
    if counts.form:
        *shape, dtype = counts.form
        if dtype is None:
            raise InputError(
                "Raw images cannot be both floats and bytes in one data set. Convert some of the arrays."
            )
        image = {"encoding": settings.image_encoding, "dtype": dtype, "shape": shape}
    names, objects = output_plan.labels.names, counts.objects or ObjectCounts()
    objects = dataclasses.replace(objects, dropped=objects.dropped + counts.still_dropped)
    reasons = counts.reasons + counts.still_rejected
    has_boxes = bool(output_plan.objects and output_plan.objects.boxes)
    splits = [
        Split(
            name,
            counts.records[name],
            counts.labels[name, None],
            [counts.labels[name, i] for i in range(len(names))],
            [objects.kept[name, i] for i in range(len(names)) if has_boxes],
        )
        for name in (None, *SPLITS)
        if counts.records[name]
    ]
    warnings = [*settings.warnings, *sorted(counts.warnings), *output_plan.warnings, *_warnings(counts)]
    warnings += _object_warnings(objects, output_plan.objects)
    digests = {
        "rows": digest(settings.summed_up(), output_plan.lines_hash),
        "images": digest(counts.versions_hash),
    }
    return Summary(
        run_id=run_id,
        records=counts.records.total(),
        rejected=reasons.total(),
        labels=list(names),
        multi_label=counts.multi_label or has_boxes,
        model=settings.model,
        image=image,
        output_format=settings.output_format,
        compression=settings.flags.get("compression") or ("none" if output_plan.objects else "gzip"),
        objects=_described_objects(output_plan.objects, objects) if output_plan.objects else None,
        columns={column.name: column.type for column in output_plan.columns},
        targets=list(output_plan.targets),
        layout=settings.input_layout,
        settings=dict(settings.flags),
        started_in=settings.started_in,
        digests={} if output_plan.appended_to else digests,
        counters={name: counts.counters[name] for name in COUNTERS}
        | {"model_loads": len(counts.model_loads)},
        rejections=commonest_first(reasons),
        unknown_labels=commonest_first(counts.unknown_labels, 100),
        skipped_files=[redact(path) for path in sorted(counts.skipped_names)],
        skipped_lines=[
            redact(path) + f", line {n}: {what}" for path, n, what in sorted(counts.skipped_lines)
        ],
        warnings=[*map(redact, warnings), *(() if output_plan.objects else label_warnings(splits, names))],
        splits=splits,
        shards=[],
    )


def with_edits(summary: Summary, outcomes: DecisionCounts) -> Summary:
    """Adds what became of the decisions.

    It removes the digests that would let the next run end without looking at them.
    """
    return dataclasses.replace(
        summary,
        digests={"edits": digest(outcomes.hash)},
        edits=dict(sorted(outcomes.counts.items())),
        warnings=[*summary.warnings, *map(redact, outcomes.warnings())],
    )


_IGNORED = 255


def _described_objects(spec: ObjectSpec, counts: ObjectCounts) -> dict[str, Any]:
    return {
        **vars(spec),
        "count": counts.kept.total(),
        "most_in_a_record": counts.most,
        **{name: commonest_first(+getattr(counts, name)) for name in ("repaired", "dropped", "not_stored")},
        "mask_ids": sorted(counts.mask_ids),
        "in_doubt": sorted(counts.in_doubt),
        **counts.about,
    }


def _object_warnings(counts: ObjectCounts, spec: ObjectSpec | None) -> Iterator[str]:
    noted = counts.noted
    about_images = {
        "stored_frame": "an EXIF rotation, and annotations that fit the pixels before it. They were turned "
        "with the image; --annotation_frame upright leaves them.",
        "in_doubt": "an EXIF rotation, and the annotations do not prove which frame they are in. Look at "
        "them in `imageshards report`, and settle it with --annotation_frame upright or stored.",
        "scaled": "another size than the annotations declare, in the same proportions. They were scaled.",
        "other_size": "another size than the annotations declare. The real size was used.",
        "no_class_mask": "no class mask, and got one in which every pixel is 255, to be ignored.",
    }
    for name, text in about_images.items():
        if noted[name]:
            yield f"{counted(noted[name], 'image has', 'images have')} {text}"
    if noted["masks"] and noted["crowd_masks"] == noted["masks"]:
        yield "Every object with a mask is marked as a crowd, which trainers skip. --no_crowds unmarks them."
    if spec and spec.masks and (bare := noted["converted"] - noted["masks"]):
        some = counted(bare, "object has", "objects have")
        yield f"{some} a box and no mask. A format that needs a mask has an empty one there."
    if +counts.not_stored and not spec:
        left = ", ".join(f"{n:,} {kind}" for kind, n in commonest_first(+counts.not_stored).items())
        yield f"These gave no crop: {left}."
    names, highest = counts.about.get("mask_classes"), max(counts.mask_ids - {_IGNORED}, default=0)
    if names and highest >= len(names):
        yield f"The masks have class ids up to {highest}, and only {len(names)} classes are named."
