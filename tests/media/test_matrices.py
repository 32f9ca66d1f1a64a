import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gazecast_media.matrices import product

SIDES = st.sampled_from([1, 7, 96, 250, 700])


@given(SIDES, SIDES, SIDES, st.sampled_from([((), ()), ((2,), ()), ((), (2,))]))
def test_a_product_in_pieces_is_the_whole_product(rows, inner, columns, stacks):
    random = np.random.default_rng(0)
    left = random.random((*stacks[0], rows, inner))
    right = random.random((*stacks[1], inner, columns))
    np.testing.assert_allclose(product(left, right), left @ right)
