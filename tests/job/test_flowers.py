"""Real photos, real graphs, and the trainers that read what we write."""

import numpy as np
import pytest
from PIL import Image

import imageshards
from imageshards import models
from imageshards.images import FilePicture, ModelInput
from support import data
from support.models import INCEPTION, prepare_or_skip, save_seeded_inception, serve_as_hub


def embed_flowers(shared_data, tmp_path, model, every=1):
    flowers = shared_data / "flowers"
    rows = [line.split(",") for line in (flowers / "all.csv").read_text().splitlines()][::every]
    imageshards.run(
        input_path=data.write_manifest(tmp_path, rows),
        image_root=flowers,
        input_dict=flowers / "dict.txt",
        output_path=tmp_path / "train",
        model=model,
    )
    return tmp_path / "train"


def as_the_old_trainer_reads(prefix, dimension=2048):
    import tensorflow as tf

    spec = {
        "image_uri": tf.io.FixedLenFeature([], tf.string, default_value=""),
        "label": tf.io.FixedLenFeature([1], tf.int64, default_value=[5]),
        "embedding": tf.io.FixedLenFeature([dimension], tf.float32),
    }
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{prefix}*"), "GZIP")
    batch = next(iter(records.batch(10_000).map(lambda batch: tf.io.parse_example(batch, spec))))
    names = ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
    labels = batch["label"].numpy()[:, 0]
    assert [uri.decode().split("/")[1] for uri in batch["image_uri"].numpy()] == [
        names[label] for label in labels
    ]
    return batch["embedding"].numpy(), labels


def accuracy(embeddings, labels):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    score = cross_val_score(classifier, embeddings, labels, cv=5).mean()
    print(f"five-fold accuracy: {score:.1%}")
    return score


@pytest.mark.parametrize(
    ("model", "dimension", "least"),
    [(INCEPTION, 2048, 0.85), ("resnet50", 2048, 0.85), ("dinov2_small", 384, 0.96)],
)
@pytest.mark.slow
def test_the_flowers_train_a_classifier(shared_data, tmp_path, model, dimension, least):
    prepare_or_skip(model)
    embeddings, labels = as_the_old_trainer_reads(embed_flowers(shared_data, tmp_path, model), dimension)
    assert len(labels) == 700
    assert accuracy(embeddings, labels) >= least


@pytest.mark.slow
def test_int8_loses_little_accuracy(shared_data, tmp_path):
    from imageshards.cli.main import main

    prepare_or_skip("resnet50")
    folder = str(tmp_path / "int8")
    assert (
        main(["model", "resnet50", folder, "--precision=int8", f"--input_path={shared_data}/flowers/all.csv"])
        == 0
    )
    scores = [
        accuracy(*as_the_old_trainer_reads(embed_flowers(shared_data, tmp_path / name, model)))
        for name, model in (("exact", "resnet50"), ("fast", folder))
    ]
    assert scores[1] >= scores[0] - 0.015
    assert data.summary_of(tmp_path / "fast/train")["model"]["agreement"]["mean_cosine"] > 0.9


@pytest.mark.slow
def test_the_default_model_comes_from_the_hub_and_embeds_the_flowers(shared_data, tmp_path, monkeypatch):
    with serve_as_hub(save_seeded_inception(tmp_path / "hub", size=None)) as hub:
        for name, value in {**hub.environment, "IMAGESHARDS_CACHE": str(tmp_path / "cache")}.items():
            monkeypatch.setenv(name, value)
        prefix = embed_flowers(shared_data, tmp_path, None)
    embeddings, _ = as_the_old_trainer_reads(prefix)
    assert len(np.unique(embeddings, axis=0)) == 698  # two pairs of photos are identical
    assert data.summary_of(prefix)["model"]["size"] == 299


def test_the_flowers_as_folders_are_the_flowers_as_a_manifest(shared_data, tmp_path, tiny_model):
    listed = data.by_uri(embed_flowers(shared_data, tmp_path, tiny_model))
    imageshards.run(input_path=shared_data / "flowers/photos", output_path=tmp_path / "f", model=tiny_model)
    found = {
        uri.removeprefix(f"{shared_data}/flowers/"): record
        for uri, record in data.by_uri(tmp_path / "f").items()
    }
    assert len(found) == 700
    assert {uri: record | {"image_uri": uri} for uri, record in found.items()} == listed


def test_decoding_at_a_reduced_size_hardly_moves_an_embedding(shared_data):
    engine = models.load_engine(prepare_or_skip("resnet50"), "openvino", 2)
    for path in [*(shared_data / "phone").glob("*.jpg"), shared_data / "formats/orientation/Landscape_6.jpg"]:
        content = path.read_bytes()
        whole = FilePicture(content)._whole().resize((224, 224))
        assert min(Image.open(path).size) >= 4 * 224
        vectors = engine.submit(
            [np.asarray(whole), FilePicture(content).model_input(ModelInput(224))]
        ).result()
        print(path.name, data.cosine(*vectors))
        assert data.cosine(*vectors) >= 0.995
