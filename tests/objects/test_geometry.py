import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from imageshards.images import masks
from imageshards.images.geometry import Placement

SIDE = st.integers(2, 30)


@st.composite
def cases(draw):
    """A placement that crops and enlarges, and a box in its frame."""
    frame, turn, scale = (draw(SIDE), draw(SIDE)), draw(st.integers(1, 8)), draw(st.integers(1, 3))
    upright = frame[::-1] if turn >= 5 else frame

    def box_in(size):
        (left, right), (top, bottom) = (
            sorted(draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in size
        )
        return left, top, right, bottom

    window = box_in(upright)
    size = (window[2] - window[0]) * scale, (window[3] - window[1]) * scale
    return Placement(frame, turn, upright, window, size), box_in(frame)


@given(cases())
def test_points_and_masks_go_where_pillow_puts_the_pixels(case):
    placement, box = case
    image = Image.new("L", placement.frame)
    image.paste(7, box)
    image.getexif()[0x0112] = placement.turn
    expected = (
        ImageOps.exif_transpose(image).crop(placement.window).resize(placement.size, Image.Resampling.NEAREST)
    )
    assert np.array_equal(placement.pixels(np.asarray(image)), expected)
    corners = np.sort(placement.points(np.reshape(box, (2, 2))), axis=0).clip(0, placement.size)
    assert (
        tuple(corners.ravel().round()) == expected.getbbox()
        if expected.getbbox()
        else not np.diff(corners, axis=0).all()
    )


@given(arrays(bool, st.tuples(st.integers(1, 30), st.integers(1, 30))))
def test_any_mask_is_the_same_as_a_png(pixels):
    png = masks.runs_as_png(masks.runs_of_pixels(pixels))
    assert np.array_equal(Image.open(io.BytesIO(png)), pixels)
