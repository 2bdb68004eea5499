"""Downloads a model from its hub, and gives up after a few short tries on a hub that does not answer."""

import errno
import json
import os
import re
import socket
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import tenacity

from imageshards.errors import InputError
from imageshards.models.catalog import Origin, alternatives
from imageshards.models.checks import reason
from imageshards.models.convert.processor import PROCESSOR_FILE
from imageshards.models.model import ModelUnavailable
from imageshards.models.torch_files import (
    CONFIG,
    WEIGHTS,
    WEIGHTS_INDEX,
    no_weights,
    require_libraries,
    weight_files,
)

_TRIES = 3


def fetch(source: str, origin: Origin) -> Path:
    """The local folder that holds the origin's files."""
    if origin.kind in ("folder", "onnx"):
        return Path(origin.location)
    download = _from_tfhub if origin.kind == "tfhub" else _from_huggingface
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_exponential(),
        reraise=True,
    )
    try:
        return retrying(download, origin.location, _patience())
    except Exception as error:
        if _is_local(error):
            raise
        place = (
            "Hugging Face" if origin.kind == "huggingface" else urllib.parse.urlsplit(origin.location).netloc
        )
        status = _status(error)
        cause = f"HTTP Error {status}." if status else reason(error)
        raise ModelUnavailable(
            f"Cannot download the model {source} from {place}: {cause}", alternatives(origin), status
        ) from error


def _is_local(error: BaseException) -> bool:
    """Whether this is not the hub's doing."""
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return full or isinstance(error, ImportError | InputError)


def _may_pass(error: BaseException) -> bool:
    status = _status(error)
    return not _is_local(error) and (not status or status in (408, 429) or status >= 500)


def _status(error: BaseException) -> int | None:
    if isinstance(error, urllib.error.HTTPError):
        return error.code
    # Hugging Face's client reports a refusal as a connection problem, with the status underneath.
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return int(status)
    return None


def _patience() -> float:
    text = os.environ.get("IMAGESHARDS_HUB_TIMEOUT") or "10"
    try:
        if 0 < float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"IMAGESHARDS_HUB_TIMEOUT must be a positive number of seconds, not {text!r}.")


def _from_tfhub(handle: str, patience: float) -> Path:
    # tensorflow-hub sets no timeout of its own, so a download that stalls would never end.
    socket.setdefaulttimeout(3 * patience)
    url = handle + ("&" if "?" in handle else "?") + "tf-hub-format=compressed"
    _within(patience, lambda: urllib.request.urlopen(url).close())

    import tensorflow_hub

    return Path(tensorflow_hub.resolve(handle))


def _from_huggingface(repository: str, patience: float) -> Path:
    import huggingface_hub as hub

    offline = False
    try:
        _within(patience, lambda: hub.get_hf_file_metadata(hub.hf_hub_url(repository, CONFIG)))
    except Exception:
        # Hugging Face's own cache may hold it from an earlier day.
        offline = any(
            isinstance(hub.try_to_load_from_cache(repository, n), str) for n in (WEIGHTS, WEIGHTS_INDEX)
        )
        if not offline:
            raise

    def get(name: str) -> Path:
        return Path(hub.hf_hub_download(repository, name, local_files_only=offline))

    def has(name: str) -> bool:
        try:
            return bool(get(name))
        except Exception as error:
            if offline or _status(error) == 404:
                return False
            raise

    return _needed_files(repository, get, has)


def _needed_files(repository: str, get: Callable[[str], Path], has: Callable[[str], bool]) -> Path:
    """The weights come last, once it is known that they can be used."""
    folder = get(CONFIG).parent
    # timm keeps the normalisation in config.json; transformers has a file for it.
    config = json.loads(get(CONFIG).read_bytes())
    if "pretrained_cfg" not in config and not (has(PROCESSOR_FILE) or has("processor_config.json")):
        raise InputError(
            f"hf://{repository} is no image model: it has the type {config.get('model_type')!r}, and no "
            f"{PROCESSOR_FILE}."
        )
    if not is_built_in(get):
        require_libraries(f"The model hf://{repository}")
    elif config.get("model_type") == "siglip":
        get("spiece.model")
    if not (has(WEIGHTS) or has(WEIGHTS_INDEX)):
        raise no_weights(f"hf://{repository}")
    for name in weight_files(folder):
        get(name)
    return folder


def _within(seconds: float, request: Callable[[], object]) -> None:
    """Run `request` against the clock. Socket timeouts alone miss name lookups and add up over addresses."""
    outcome: Future[object] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(request())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise TimeoutError(f"no answer in {seconds:g} seconds (IMAGESHARDS_HUB_TIMEOUT allows longer)")
    outcome.result()


_TIMM = re.compile(
    r"inception_v3|resnet(18|26|34|50|101|152)|resnetv2_(50|101|152)|(csp)?darknet53|cspresne(t|xt)50"
    r"|densenet(121|169|201)|efficientnet_(b[0-5]|lite0|e[lms])|efficientnetv2_rw_[mst]"
    r"|mobilenetv3_(small_050|small_100|large_100.*)|mobilenetv5_300m.*|vgg(11|13|16|19)"
)
_TRANSFORMERS = ("dinov2", "dinov2_with_registers", "vit")


def is_built_in(get: Callable[[str], Path]) -> bool:
    """Whether a repository is prepared with TensorFlow, and so needs no extra. `get` gives its files by name.

    Data sets hold the fingerprints that these models get that way, so none may ever be taken off the list.
    """
    config = json.loads(get(CONFIG).read_bytes())
    if "pretrained_cfg" in config:
        return bool(_TIMM.fullmatch(config["architecture"]))
    if config.get("model_type") == "siglip":  # SigLIP 2 has the same type
        return (
            json.loads(get("tokenizer_config.json").read_bytes()).get("tokenizer_class") == "SiglipTokenizer"
        )
    return config.get("model_type") in _TRANSFORMERS
