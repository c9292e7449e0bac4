import pytest

from fastnmt.benchmark.peak import multiply_adds_as_written
from tests.support import tiny_model


@pytest.mark.parametrize("preset", ["rnnenc", "grconv"])
def test_two_tokens_and_one_row_use_each_weight_as_the_equations_say(preset):
    model = tiny_model(preset)
    once = sum(
        p.numel() for p in model.parameters() if p.ndim == 2
    )  # The table as the output layer.
    per_token = model.encoder.leaves if preset == "grconv" else model.encoder
    again = sum(p.numel() for p in per_token.parameters() if p.ndim == 2)
    assert multiply_adds_as_written(model.config, [2], 1) == once + again


def test_a_row_of_a_cgru_model_by_hand():
    config = tiny_model("cgru").config
    cells = 3 * 41 * (19 + 41) + 3 * 41 * (70 + 41)
    assert multiply_adds_as_written(config, [], 1) == cells + 41 * 23 + 130 * 19 + 19 * 50
