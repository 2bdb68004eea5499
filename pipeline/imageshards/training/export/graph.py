"""A network with its head, in TensorFlow's operations."""

from typing import Any

from imageshards.environment import import_tensorflow
from imageshards.models import Model
from imageshards.models.transfer import local_folder
from imageshards.training.export.network import TrainedNetwork
from imageshards.training.folder import Trained

tf = import_tensorflow()


class Graph(TrainedNetwork):
    def __init__(self, trained: Trained, model: Model) -> None:
        super().__init__(trained, model)
        self.body = tf.saved_model.load(str(local_folder(model, "tensorflow")))

    def outputs(self, pixels: Any) -> Any:
        """[N, K] for pixels [N, size, size, 3] from 0 to 255."""
        head = self.trained.head
        scores = tf.matmul(self.body(tf.cast(pixels, tf.float32) / 255), head.weights) + head.bias
        return {"label": tf.nn.softmax, "labels": tf.sigmoid, "targets": tf.identity}[head.task](scores)

    def on_pixels(self, batch_size: int | None) -> Any:
        """A concrete function of uint8 pixels."""
        spec = tf.TensorSpec([batch_size, self.input.size, self.input.size, 3], tf.uint8, name="pixels")
        return tf.function(
            lambda pixels: {self.output_name: self.outputs(pixels)}, [spec], autograph=False
        ).get_concrete_function()
