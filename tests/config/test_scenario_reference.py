"""The generated reference of scenario keys."""

import pytest

from tools.docs import generate_scenario_reference as reference


def test_committed_reference_is_current():
    # To update it, run: python -m tools.docs.generate_scenario_reference
    assert reference.REFERENCE_PATH.read_text(encoding="utf-8") == reference.render_reference()


@pytest.mark.parametrize("model", reference.find_model_paths(), ids=lambda model: model.__name__)
def test_every_section_and_key_has_a_description(model):
    assert model.__doc__
    assert [key for key, field in reference.list_keys(model).items() if not field.description] == []


def test_rows_give_the_type_default_and_limits():
    page = reference.render_reference()
    assert "| `days` | integer | `5` | ≥ 1, ≤ 7 |" in page
    assert "| `spacing` | distance | `500 m` | ≥ 10 m, ≤ 1000 km |" in page
    assert "| `at` | duration | required |  |" in page
    assert "| `topology` | [section](#networkcoretopology) | – |" in page
