"""The incremental regressions and array helpers, against direct computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from benchtool import ridge
from benchtool.scoring.arrays import renumber_codes, split_rows_by_code
from benchtool.scoring.encodings import IndicatorEncoding, predict_from_earlier_blocks


@given(st.lists(st.integers(-1, 9) | st.integers(-(2**40), 2**40), max_size=12))
def test_renumber_codes_matches_unique(codes):
    codes = np.array(codes, int)
    assert list(map(list, renumber_codes(codes))) == list(map(list, np.unique(codes, return_inverse=True)))


@pytest.mark.parametrize("kind", ["categories", "numbers", "indicators"])
def test_each_block_equals_a_fit_to_the_earlier_blocks(kind):
    rng = np.random.default_rng(0)
    targets, blocks, codes = rng.normal(size=(90, 3)), rng.integers(4, size=90), rng.integers(-1, 20, 90)
    matrix, has_value = 1.0 * (rng.random((20, 5)) < 0.4), codes >= 0
    inputs = np.where(has_value[:, None], matrix[codes], np.nan)
    encodings = {
        "categories": codes,
        "numbers": inputs,
        "indicators": IndicatorEncoding(sparse.csr_array(matrix), codes),
    }
    outputs = predict_from_earlier_blocks(encodings[kind], targets, split_rows_by_code(blocks))
    assert not outputs[0].any()
    for block in range(1, 4):
        train, test = has_value & (blocks < block), blocks == block
        centred = targets[train] - targets[train].mean(0)
        if kind == "categories":
            matches = codes[test, None] == codes[train]
            expected = matches @ centred / (matches.sum(1, keepdims=True) + 2)
        else:
            expected = ridge.fit_ridge(inputs[train], centred, inputs[train].var(0).sum())(inputs[test])
        assert outputs[block] == pytest.approx(np.nan_to_num(expected))
