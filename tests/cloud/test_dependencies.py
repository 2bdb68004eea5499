"""What is declared, what is pinned, what is imported and what is disclosed agree."""

import ast
import re
import shutil
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cloud import stand_ins
from cloud.stand_ins import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def requirements(lines):
    parsed = (Requirement(line) for line in lines if not line.startswith("#"))
    return {need.name: need.specifier for need in parsed if not need.marker or need.marker.evaluate()}


def declared(*extras):
    more = (line for extra in extras for line in PROJECT["optional-dependencies"][extra])
    return requirements([*PROJECT["dependencies"], *more])


def pinned(*suffixes):
    text = "".join((ROOT / f"requirements{suffix}.txt").read_text() for suffix in ("", *suffixes))
    return {name: str(pin).removeprefix("==") for name, pin in requirements(text.splitlines()).items()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_import_is_declared_and_nothing_else():
    modules = {name for path in (ROOT / "pipeline").rglob("*.py") for name in imported(path)}
    names = declared(*PROJECT["optional-dependencies"].keys() - {"dev"}).keys() | {"botocore"}  # boto3's half
    modules -= {"torchvision"}  # only for a transform of the user's that comes from it
    providers = metadata.packages_distributions()
    used = set()
    for module in modules - sys.stdlib_module_names - {"imageshards"}:
        found = names & set(map(canonicalize_name, providers[module]))
        assert found, f"declare {module} in pyproject.toml"
        used |= found
    bounds_for_others = {"keras", "setuptools", "google-apitools", "google-auth-httplib2"}
    assert declared().keys() - used <= bounds_for_others


_WITH_ONLY = """
import importlib, pkgutil, sys

class Without:
    def __init__(self, finder):
        self.finder = finder
    def __getattr__(self, name):
        return getattr(self.finder, name)
    def find_spec(self, name, *rest):
        return None if name in sys.argv[1:] else self.finder.find_spec(name, *rest)

sys.meta_path[:] = map(Without, sys.meta_path)
import imageshards
from apache_beam.runners.dataflow.internal import apiclient
names = {module.name for module in pkgutil.walk_packages(imageshards.__path__, "imageshards.")}
names -= {"imageshards.__main__"}
names -= {f"imageshards.readers.torch_{part}" for part in ("data", "targets")}  # load_torch checks first
steps = [(importlib.import_module, name) for name in sorted(names)]
for step, argument in [*steps, (imageshards.load_torch, "out/d")]:
    try:
        step(argument)
    except imageshards.InputError as error:
        print(error)
"""


def test_a_plain_install_has_every_module_or_names_the_extra():
    plain = pinned().keys() | {"imageshards"}
    providers = metadata.packages_distributions()
    absent = [name for name, found in providers.items() if not plain & set(map(canonicalize_name, found))]
    done = stand_ins.run(sys.executable, "-c", _WITH_ONLY, *set(absent) - sys.stdlib_module_names)
    assert done.returncode == 0, done.stderr
    named = set(re.findall(r"pip install '\.\[(\w+)]'", done.stdout))
    assert named == PROJECT["optional-dependencies"].keys() - {"dev"}


def test_the_pins_satisfy_what_is_declared():
    assert declared().keys() <= pinned().keys(), "run `make lock`"
    pins = pinned("-extras", "-dev") | {"imageshards": PROJECT["version"]}
    for name, allowed in declared(*PROJECT["optional-dependencies"]).items():
        assert name in pins and pins[name] in allowed, f"run `make lock` for {name}"


def test_the_plain_install_is_light_and_the_image_reads_s3():
    assert not pinned().keys() & {
        "torch",
        "boto3",
        "onnx",
        "google-cloud-aiplatform",
        "google-cloud-bigquery",
    }
    assert "boto3" in pinned("-extras")


def test_a_pillow_heif_with_known_faults_is_not_allowed():
    assert "1.8.1" not in declared()["pillow-heif"]


def test_copyleft_licences_are_disclosed():
    def is_copyleft(name):
        about = metadata.metadata(name)
        stated = [about.get("License-Expression", ""), *about.get_all("Classifier", [])]
        texts = (f.read_text("latin-1") for f in metadata.files(name) if re.search("-info/.*LICEN", str(f)))
        bundled = [line for text in texts for line in re.findall("^License: .*", text, re.MULTILINE)]
        return re.search("[GM]PL", " ".join(stated + bundled))

    found = set(filter(is_copyleft, pinned("-extras")))
    manual = (ROOT / "docs" / "install.md").read_text()
    assert "pillow-heif" in found
    assert {name for name in found if f"`{name}`" not in manual} == set()


@pytest.mark.parametrize(
    ("version", "system", "machine", "fits"),
    [
        ("3.10", "linux", "x86_64", False),
        ("3.11", "darwin", "arm64", True),
        ("3.12", "darwin", "x86_64", False),
        ("3.12", "win32", "AMD64", False),
        ("3.13", "linux", "aarch64", True),
        ("3.14", "linux", "x86_64", False),
    ],
)
def test_make_finds_a_fitting_python_or_refuses_at_once(tmp_path, version, system, machine, fits):
    if system == "linux":
        assert (version in SpecifierSet(PROJECT["requires-python"])) == fits
    pretend = tmp_path / "python"
    pretend.write_text(
        f"#!{sys.executable}\n"
        "import platform, sys\n"
        f"sys.version_info = ({version.replace('.', ', ')}, 0)\n"
        f"sys.platform, platform.machine = {system!r}, lambda: {machine!r}\n"
        "exec(sys.argv[2]) if sys.argv[1] == '-c' else sys.exit('asked for a venv')\n"
    )
    pretend.chmod(0o755)
    for name in ("Makefile", "pyproject.toml", "requirements.txt", "templates/targets.mk"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    done = stand_ins.run("make", f"PYTHON=absent {pretend}", cwd=tmp_path)
    assert ("asked for a venv" in done.stderr) == fits
    assert ("needs Python 3.11, 3.12 or 3.13" in done.stderr) != fits
