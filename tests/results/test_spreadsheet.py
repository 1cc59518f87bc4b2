"""The escaping of formulas in CSV output."""

from pathlib import Path

import pandas as pd

from edgesim.results.spreadsheet import write_csv


def test_formula_is_escaped_in_object_and_categorical_columns():
    table = pd.DataFrame({"mixed": ["=a", -1, None], "kinds": pd.Categorical(["@b", "c", "c"])})
    write_csv(table, Path("t.csv"))
    assert Path("t.csv").read_text() == "mixed,kinds\n'=a,'@b\n-1,c\n,c\n"
