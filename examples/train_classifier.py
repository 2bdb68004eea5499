"""Train a Keras classifier on the embeddings of a data set that has splits.

imageshards run --input_path flowers/all.csv --output_path out/flowers --split 80/10/10
python examples/train_classifier.py out/flowers
"""

import sys

import keras

import imageshards


def train(prefix: str, epochs: int = 20) -> float:
    """Returns the accuracy on the test split."""
    keras.utils.set_random_seed(0)
    training = imageshards.load(prefix, "train", shuffle=True, seed=0)
    classes = len(training.label_names)

    standardise = keras.layers.Normalization()
    standardise.adapt(training.map(lambda embeddings, labels: embeddings))
    model = keras.Sequential(
        [standardise, keras.layers.Dense(classes, "softmax", kernel_initializer="zeros")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(
        training,
        validation_data=imageshards.load(prefix, "validation"),
        epochs=epochs,
        shuffle=False,
        verbose=2,
    )
    _, accuracy = model.evaluate(imageshards.load(prefix, "test"), verbose=0)
    return float(accuracy)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Test accuracy: {train(sys.argv[1]):.1%}")
