import random

import pytest

from fluidjax.errors import FluidError
from tests.fuzz.feed_targets import TARGETS

PIECES = [*(bytes([byte]) for byte in b'0129 \t\r\n-+.eE\0\xff{}":'), b"", b"9" * 20, b"nan"]


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_gives_a_result_or_a_fluid_error(name):
    target, seeds = TARGETS[name]
    for seed in seeds:
        target(seed)
    chance, refused = random.Random(0), 0
    for _ in range(200):
        content = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(content))
            content[start : start + chance.randint(0, 2)] = chance.choice(PIECES)
        try:
            target(bytes(content))
        except FluidError:
            refused += 1
    assert 0 < refused < 200
