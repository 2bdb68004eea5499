"""From an image's bytes to what the model sees and what a record stores."""

from imageshards.images.framing import Framing
from imageshards.images.pictures import ArrayPicture, FilePicture, ImageSpec, ModelInput

__all__ = ["ArrayPicture", "FilePicture", "Framing", "ImageSpec", "ModelInput"]
