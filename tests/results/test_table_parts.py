import numpy as np
import pandas as pd

from edgesim.results.table_parts import concatenate_parts


def test_parts_are_joined_as_their_frames_would_be():
    def create_part(labels, values):
        return {"label": pd.Index(labels), "value": np.array(values), "note": ["x"] * len(values)}

    parts = [
        create_part([0, 1], [1, 2]),
        create_part([2], [3]),
        {},
        create_part(["a"], [0.5]),
        pd.DataFrame({"label": [3], "extra": [True]}),
    ]
    expected = pd.concat([pd.DataFrame(part) for part in parts if len(part)], ignore_index=True)
    pd.testing.assert_frame_equal(concatenate_parts(parts), expected)


def test_table_without_rows_has_the_columns_of_the_first_part():
    table = concatenate_parts([{"value": np.zeros(0, np.int32)}, {}])
    assert (len(table), table.dtypes.to_dict()) == (0, {"value": np.int32})
