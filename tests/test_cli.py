import os
import pty
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import imageshards
from imageshards.cli.main import main
from support import data

COMMAND = str(Path(sys.executable).with_name("imageshards"))
# Runs the command, then names the heavy modules that it imported and any address that it turned to.
WATCHED = """
import sys
from imageshards.cli.main import main

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("network:", event, arguments)
        raise OSError("a local job has no business on the network")

sys.addaudithook(watch)
try:
    sys.exit(main(sys.argv[1:]))
finally:
    print("imported:", *sorted({"tensorflow", "apache_beam", "openvino"} & set(sys.modules)))
"""


def watched(*arguments, **settings):
    return subprocess.run(
        [sys.executable, "-c", WATCHED, *map(str, arguments)], capture_output=True, text=True, **settings
    )


@pytest.mark.parametrize(
    ("arguments", "status"), [("--help", 0), ("run --help", 0), ("run --records=all", 2), ("verify x", 2)]
)
def test_help_and_mistakes_import_nothing_heavy(arguments, status):
    done = watched(*arguments.split())
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, "imported:")


def test_a_local_job_is_quiet_opens_no_connection_and_needs_no_tensorflow(tmp_path, tiny_model):
    data.write_images(tmp_path, 3, labels=("cat", "dog", "\x1b[2Jwolf"))
    (tmp_path / "images/0.jpg").unlink()
    (tmp_path / "dict.txt").write_text("cat\ndog\n")
    (tmp_path / "home").mkdir()
    arguments = "run --input_path all.csv --input_dict dict.txt --output_path out/train --runner DirectRunner"
    # CI=true would turn OpenVINO's telemetry off by itself.
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    environment |= {"IMAGESHARDS_MODEL": tiny_model, "HOME": str(tmp_path / "home")}
    environment["MPLCONFIGDIR"] = str(tmp_path / "plots")  # Keras imports matplotlib where it is installed
    done = watched(*arguments.split(), "--fresh=false", "--split=", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0].startswith("Wrote 2 records to 1 shard (")
    assert done.stdout.splitlines()[1:] == [
        "  layout     manifest",
        "  shards     out/train-*",
        f"  model      {tiny_model}, 16 floats, float32: 2 embedded, 0 reused",
        "  labels     2: cat, dog; 1 record with none",
        "  unknown    not in the dictionary, so dropped: '\\x1b[2Jwolf' (1)",
        "  rejected   not_found (1): see out/_train/rejected.csv",
        "To load it:",
        "  import imageshards",
        "  dataset = imageshards.load('out/train')",
        "imported: apache_beam openvino",
    ]
    assert all(
        line.startswith(("Preparing the model", "100% 3/3 images")) for line in done.stderr.splitlines()
    )
    assert not os.listdir(tmp_path / "home")


def test_a_terminal_shows_a_bar_and_ctrl_c_keeps_the_work(tmp_path):
    data.write_images(tmp_path, 1)
    data.write_manifest(tmp_path, [("images/0.jpg",)] * 30_000)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [COMMAND, "run", "--input_path=all.csv", "--output_path=out/", "--records=image"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs, preexec_fn=data.heed_ctrl_c) as process:
        os.close(theirs)
        screen = b""
        while not re.search(rb"[1-9]% \|", screen):
            screen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"finished." not in screen:
            screen += os.read(ours, 4096)
    assert process.returncode == 130
    assert b"/30,000 images, " in screen and b"/s, " in screen and b" left" in screen
    assert b"Traceback" not in screen
    assert os.listdir(tmp_path / "out/_data/tmp/parts")


def test_a_failure_in_a_worker_process_is_a_plain_message(tmp_path):
    (tmp_path / "all.csv").write_text("gone.jpg,cat\n")
    flags = ["--records=image", "--direct_running_mode=multi_processing"]
    done = subprocess.run(
        [COMMAND, "run", "--input_path=all.csv", "--output_path=out/", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("imageshards: error: The one row is not usable.")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--input_path=", "--input_path is required"),
        ("--input_path=gone.csv", "gone.csv matches no file or folder"),
        ("--input_path=ftp://host/all.csv", "local path"),
        ("--input_dict=gone.txt", "gone.txt: No such file"),
        ("--input_dcit=dict.txt", "Did you mean --input_dict?"),
        ("--bogus", "--bogus is not an option"),
        ("other.csv", "put the glob in quotes"),
        ("--direct_num_workers=many", "--direct_num_workers"),
        ("--runner=NoSuchRunner", "NoSuchRunner"),
        ("--runner=DaskRunner", "DaskRunner"),
        ("--split=80/10", "must add up to 100"),
        ("--num_shards=0", "--num_shards must be from 1"),
        ("--max_failure_ratio=5", "from 0 to 1"),
        ("--fresh=yes", "true or false"),
        ("--records=embedding --resize=64", "Add --records image"),
        ("--output_path=all.csv/out/train", "all.csv"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(tmp_path, monkeypatch, capsys, flags, words):
    data.write_images(tmp_path, 1)
    monkeypatch.chdir(tmp_path)
    assert main(["run", "--input_path=all.csv", "--output_path=out/", "--records=image", *flags.split()]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", imageshards.__all__)
def test_every_name_of_the_api_can_be_imported(name):
    assert getattr(imageshards, name).__name__ == name
