"""An update keeps no stale content, and loses no finished record."""

import os

import pytest

from imageshards import JobError, storage
from imageshards.output import Prefix, ownership, swap
from support import data, web

RAW = {"records": "image", "image_encoding": "raw"}
WEB = {"allow_private_hosts": True, **RAW}


def write_tiff(path, seed):
    """All have one size and one time, as an archive leaves them."""
    path.write_bytes(data.encoded(data.picture(seed), "TIFF"))
    os.utime(path, (1e9, 1e9))


def pixels(folder):
    return {uri.rpartition("/")[2]: r["image_raw"] for uri, r in data.by_uri(folder / "out/train").items()}


def test_files_of_one_size_and_time_that_are_renumbered(run, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number in range(6):
        write_tiff(photos / f"{number}.tif", number)
    run(tmp_path, input_path=photos, **RAW)
    for number in range(5):
        os.replace(photos / f"{number + 1}.tif", photos / f"{number}.tif")
    run(tmp_path, input_path=photos, **RAW)
    assert pixels(tmp_path) == {f"{n}.tif": data.picture(n + 1).tobytes() for n in range(5)}


def test_a_replaced_image_is_never_stored_with_the_old_embedding(run, tmp_path):
    write_tiff(tmp_path / "a.tif", 0)
    data.write_manifest(tmp_path, [("a.tif", "cat")])
    run(tmp_path)
    write_tiff(tmp_path / "a.tif", 1)
    for name in ("out", "fresh"):
        run(tmp_path, records="both", output_path=tmp_path / name / "train")
    assert data.records_of(tmp_path / "out/train") == data.records_of(tmp_path / "fresh/train")


@pytest.fixture
def site():
    with web.Site({f"{n}.png": data.encoded(data.picture(n), "PNG") for n in range(12)}) as site:
        yield site


def test_a_url_that_now_redirects_to_an_older_file(run, site, tmp_path, monkeypatch):
    site.modified = dict.fromkeys(site.files, "Mon, 01 Jan 2024 00:00:00 GMT")
    data.write_manifest(tmp_path, [(f"{site.url}/moving/0.png", "cat")])
    for target in (1, 2):
        redirect = lambda page, target=target: page.reply(302, b"", {"Location": f"/dated/{target}.png"})  # noqa: E731
        monkeypatch.setattr(site.RequestHandlerClass, "way_moving", redirect, raising=False)
        run(tmp_path, **WEB)
        assert pixels(tmp_path) == {"0.png": data.picture(target).tobytes()}


def test_only_an_answer_that_the_image_is_gone_removes_its_record(run, site, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGESHARDS_RETRY_SECONDS", "1")
    with web.Site(site.files.copy()) as other:
        rows = [(f"{host.url}/{n}.png", "cat") for n, host in enumerate([site, site, other, other])]
        data.write_manifest(tmp_path, rows)
        run(tmp_path, download_timeout=1, **WEB)
        other.down = 503
        del site.files["0.png"]
        summary = run(tmp_path, download_timeout=1, **WEB)
    assert sorted(pixels(tmp_path)) == ["1.png", "2.png", "3.png"]
    assert f"2 records stay as they were, since no usable answer came from {other.host}" in str(
        summary.warnings
    )


def test_a_signature_is_no_part_of_a_row(run, site, tmp_path):
    for day in (1, 2):
        query = f"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Date=2026010{day}T000000Z&X-Amz-Signature={day}f"
        data.write_manifest(tmp_path, [(f"{site.url}/{name}?{query}", "cat") for name in site.files])
        summary = run(tmp_path, split="50/50", **WEB)
    assert (summary.version, site.sent) == (1, 12)


def test_urls_that_redirect_to_one_picture_get_a_warning(run, site, tmp_path):
    data.write_manifest(tmp_path, [(f"{site.url}/302/{n}.png?Location=/0.png", "cat") for n in range(1, 9)])
    assert "8 URLs" in str(run(tmp_path, **WEB).warnings)


def test_an_older_job_that_claims_again_leaves_the_newer_one_its_shards(tmp_path):
    prefix = Prefix.parse(tmp_path / "train")
    swap.claim(prefix, older := ownership.new_run_id(prefix))
    swap.claim(prefix, newer := ownership.new_run_id(prefix))
    storage.write(prefix.staged(newer, "a"), b"")
    with pytest.raises(JobError, match="newer job"):
        swap.claim(prefix, older)
    assert storage.exists(prefix.staged(newer, "a"))
