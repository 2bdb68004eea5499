"""The same images give the same records from every kind of input."""

import shutil

import numpy as np
import pytest

import imageshards
from imageshards import storage
from support import data
from support.inputs import csv_text, write_files
from support.web import Site


def from_urls(photos, folder, request):
    site = request.getfixturevalue("site")
    site.files.update({f"{n}.jpg": path.read_bytes() for n, path in enumerate(photos)})
    rows = [{"url": f"{site.url}/{n}.jpg", "label": path.parent.name} for n, path in enumerate(photos)]
    return write_files(folder, {"urls.csv": csv_text(rows)})


def from_s3(photos, folder, request):
    files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in photos}
    return write_files(request.getfixturevalue("s3_bucket"), files)


def from_datasets(photos, folder, request):
    datasets = pytest.importorskip("datasets")
    names = sorted({path.parent.name for path in photos})
    columns = {
        "image": [{"bytes": path.read_bytes(), "path": path.name} for path in photos],
        "label": [path.parent.name for path in photos],
    }
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    datasets.Dataset.from_dict(columns, features).to_parquet(folder / "a.parquet", batch_size=16)
    return folder / "a.parquet"


def from_webdataset(photos, folder, request):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(f"{folder}/pets-%03d.tar", maxcount=len(photos) // 2, verbose=0) as writer:
        for n, path in enumerate(photos):
            writer.write(
                {"__key__": f"{n:06}", "jpg": path.read_bytes(), "json": {"label": path.parent.name}}
            )
    return f"{folder}/pets-*.tar"


def from_zip(photos, folder, request):
    root = photos[0].parent.parent
    return shutil.make_archive(str(folder / "photos"), "zip", root.parent, root.name)


@pytest.fixture
def site():
    with Site({}) as server:
        yield server


def embedded(input_path, prefix, model):
    """Each record's label and embedding, in an order that does not depend on its name."""
    summary = imageshards.run(
        input_path=input_path, output_path=prefix, model=model, allow_private_hosts=True
    )
    assert (summary.rejected, summary.warnings) == (0, [])
    records = sorted((summary.labels[r["label"][0]], r["embedding"]) for r in data.records_of(prefix))
    return [label for label, _ in records], np.array([embedding for _, embedding in records])


@pytest.fixture(scope="module")
def reference(request, tmp_path_factory, tiny_model):
    """Photos in class folders, and what the folder gives: drawn ones, or every so many of the flowers."""
    root = tmp_path_factory.mktemp("reference") / "photos"
    if request.param is None:
        files = {f"{'abc'[n % 3]}/{n}.jpg": data.encoded(data.picture(n)) for n in range(12)}
    else:
        flowers = sorted((request.getfixturevalue("shared_data") / "flowers/photos").glob("*/*.jpg"))
        files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in flowers[:: request.param]}
    write_files(root, files)
    return sorted(root.glob("*/*")), embedded(root, root.parent / "out/d", tiny_model)


def assert_same(found, expected):
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)


@pytest.mark.parametrize("source", [from_urls, from_s3, from_datasets, from_webdataset, from_zip])
@pytest.mark.parametrize("reference", [None, 30, pytest.param(1, marks=pytest.mark.slow)], indirect=True)
def test_every_source_gives_the_embeddings_of_the_folder(reference, source, tmp_path, tiny_model, request):
    photos, expected = reference
    assert len(expected[0]) == len(photos)
    assert_same(embedded(source(photos, tmp_path, request), tmp_path / "out/d", tiny_model), expected)


@pytest.mark.parametrize("output_format", ["tfrecord", "parquet", "webdataset"])
@pytest.mark.parametrize("reference", [None], indirect=True)
def test_our_own_shards_of_images_are_an_input(reference, output_format, tmp_path, tiny_model):
    photos, expected = reference
    flags = {"records": "image", "output_format": output_format}
    imageshards.run(input_path=photos[0].parent.parent, output_path=tmp_path / "in/d", **flags)
    assert_same(embedded(tmp_path / "in", tmp_path / "out/d", tiny_model), expected)


def test_a_large_manifest_is_read_in_ranges_with_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("imageshards.inputs.tables.ranges.RANGE_BYTES", 12_000)
    rows = [
        {"image": f"{'lost' if n % 500 == 499 else 'a'}.png", "label": n % 3, "notes": f"{n},\nb.png,1"}
        for n in range(1500)
    ]
    path = write_files(
        tmp_path, {"m.csv": csv_text(rows), "a.png": data.encoded(data.picture(0, (4, 4)), "PNG")}
    )
    summary = imageshards.run(input_path=path, output_path=tmp_path / "out/d", records="image")
    assert (summary.records, len(summary.skipped_lines)) == (1497, 1)
    assert sorted(int(row["line"]) for row in data.rejections_of(tmp_path / "out/d")) == list(
        range(1000, 3001, 1000)
    )


def test_a_password_in_the_manifests_url_stays_out_of_what_is_said_of_it(site, tmp_path):
    site.files.update({"m.csv": b"My photos\na.jpg,cat\n", "a.jpg": data.encoded(data.picture(0))})
    path = f"{site.url}/m.csv?token=secret"
    summary = imageshards.run(
        input_path=path, output_path=tmp_path / "d", records="image", allow_private_hosts=True
    )
    assert summary.records == 1 and summary.warnings and summary.skipped_lines
    assert b"secret" not in storage.read(data.beside(tmp_path / "d", "dataset.json"))
