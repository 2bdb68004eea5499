"""No password, token or signature of a URL is written anywhere."""

import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import imageshards
from imageshards import storage
from imageshards.cli.main import main
from support import data, pets, web
from support.catalogue import photo

RELEASED = Path(__file__).parent.parent / "dataset/format_3/with_secrets/d"


def holders(folder):
    """The files with the word that all the secrets here have."""
    files = {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    return [p for p, b in files.items() if b"hunter" in (gzip.decompress(b) if b[:2] == b"\x1f\x8b" else b)]


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("https://me:pw@h/a.jpg", "https://h/a.jpg"),
        ("https://me:p/w@h/a.zip?sig=x&sv=1#a.jpg", "https://h/a.zip#a.jpg"),
        ("https://h/a?id=7&api_key=x&Password=y", "https://h/a?id=7"),
        ("https://h/a?token=x", "https://h/a?token=***2d711642b726b044"),
        *[(same, same) for same in ("https://h/a@2x.jpg?key=cats/1.jpg&author=me&design=b", "me:pw@a.jpg")],
    ],
)
def test_what_is_stored_of_a_url(url, stored):
    assert storage.without_secrets(url) == stored


@given(st.lists(st.sampled_from([*"?&=@:/#a*", "token=", "key=12345678", "sig=", "pass="])).map("".join))
def test_a_stored_url_stays_as_it_is(rest):
    stored = storage.without_secrets(f"https://h/{rest}")
    assert storage.without_secrets(stored) == stored


def test_none_reaches_a_file_or_the_terminal(tmp_path, capsys):
    with web.Site({f"{n}.jpg": photo(n) for n in range(4)}) as site:
        host = f"http://me:hunter1@{site.host}"
        urls = [
            "0.jpg",
            f"{host}/1.jpg",
            f"{site.url}/2.jpg?X-Amz-Signature=hunter2",
            f"{host}/3.jpg?token=hunter3",
        ]
        lines = [f"{url},cat,{host}/thumb.jpg" for url in (*urls, f"{host}/gone.jpg?api_key=hunter4")]
        site.files["all.csv"] = "\n".join(["image,label,thumbnail", *lines]).encode()
        edits = data.write_manifest(tmp_path, [("image_uri", "action"), (urls[1], "drop")], "decisions.csv")
        prefix = f"{tmp_path}/out/d"
        flags = ["--records=image", "--allow_private_hosts", "--keep_columns=thumbnail"]
        assert (
            main(
                ["run", f"--input_path={host}/all.csv", f"--output_path={prefix}", f"--edits={edits}", *flags]
            )
            == 0
        )
        assert {headers["Authorization"] for _, path, headers in site.requests if "3.jpg" in path} != {None}
    assert main(["inspect", prefix]) == main(["report", prefix]) == 0
    assert len(data.records_of(prefix)) == 3 and holders(tmp_path / "out") == []
    assert "hunter" not in "".join(capsys.readouterr())


def test_a_released_data_set_loses_them_at_its_next_update_and_keeps_its_versions(tmp_path):
    prefix = pets.copied(str(RELEASED), tmp_path / "out")
    assert holders(tmp_path / "out")
    before = [imageshards.load_arrays(prefix, version=n).inputs.tolist() for n in (1, 2)]
    data.write_images(tmp_path, 1)
    summary = imageshards.run(input_path=tmp_path / "all.csv", output_path=prefix, append=True)
    assert (summary.records, summary.changes["added"], summary.history["kept"]) == (3, 1, [1, 2])
    assert holders(tmp_path / "out") == [] and main(["verify", prefix]) == 0
    assert [imageshards.load_arrays(prefix, version=n).inputs.tolist() for n in (1, 2)] == before
