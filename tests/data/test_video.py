import struct

import numpy as np
import pytest

from dome_detr_d2.io.video import Video, video_writer


@pytest.mark.parametrize(("turns", "cos", "sin"), [(0, 1, 0), (1, 0, 1), (2, -1, 0), (3, 0, -1)])
def test_a_rotated_video_is_read_upright(tmp_path, turns, cos, sin):
    """A camera stores the sensor's pixels, and in the track's header a matrix that turns them clockwise."""
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    with video_writer(path := tmp_path / "clip.mp4", 5, (32, 64)) as add:
        add(stored)
    data = bytearray(path.read_bytes())
    matrix = [value << 16 for value in (cos, sin, 0, -sin, cos, 0, 0, 0)] + [1 << 30]
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(data)

    [(_, _, frame)] = Video(path).frames()
    np.testing.assert_array_equal(frame > 127, np.rot90(stored, -turns) > 127)
