import numpy as np

from edgesim.common.arrays import pad_array, reserve_rows


def test_pad_array_enlarges_only_the_axes_that_are_too_short():
    values = np.array([[1, 2], [3, 4]], np.int16)
    padded = pad_array(values, (1, 3), fill=-1)
    assert (padded.tolist(), padded.dtype) == ([[1, 2, -1], [3, 4, -1]], np.int16)
    assert pad_array(values, (3, 0)).tolist() == [[1, 2], [3, 4], [0, 0]]
    assert pad_array(values, (2, 1)) is values


def test_reserve_rows_doubles_the_requested_count():
    values = np.ones((2, 1))
    assert reserve_rows(values, 2) is values
    assert reserve_rows(values, 3).ravel().tolist() == [1, 1, 0, 0, 0, 0]
