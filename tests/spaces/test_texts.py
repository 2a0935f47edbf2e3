import contextlib
import csv
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robustnas
from robustnas import UsageError
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import cost_of, tidy_arch

NB201 = SPACES.create("nb201")
SPECS = [
    *SPACES.names(),
    "darts:nodes=2:ops=none+sep_conv_7x7:noisy=sep_conv_7x7",
    "wrn:cell=true:widths=1+2",
]


@pytest.mark.slow
def test_nb201_has_6466_classes_and_341_disconnected_cells():
    archs = [NB201.decode(genes) for genes in itertools.product(*NB201.choices())]
    assert len({NB201.key(arch) for arch in archs}) == 6466
    assert sum(not NB201.graph(arch, Skeleton(cells=1)).connected for arch in archs) == 341


def test_nb201_classes_are_the_official_ones(inputs):
    with (inputs / "tables/nb201_index.csv").open() as file:
        pairs = {(NB201.key(row["arch"]), row["canonical_id"]) for row in csv.DictReader(file)}
    assert len(pairs) == len(dict(pairs)) == len({number for _, number in pairs}) == 6466


@pytest.mark.parametrize("spec", SPECS)
@given(seed=st.integers(0, 2**32))
def test_what_a_space_prints_is_read_back(spec, seed):
    space = SPACES.create(spec)
    genes = space.sample(np.random.default_rng(seed))
    arch = space.decode(genes)
    assert tidy_arch(arch) == arch
    assert space.encode(arch) == genes


@pytest.mark.parametrize("spec", SPACES.names())
def test_no_sample_is_smaller_than_the_smallest(spec):
    space, rng, skeleton = SPACES.create(spec), np.random.default_rng(0), Skeleton(cells=3, channels=4)
    least = cost_of(space.decode(space.smallest()), skeleton)
    assert least.connected
    assert all(least.params <= cost_of(space.decode(space.sample(rng)), skeleton).params for _ in range(40))


def test_the_32_integer_encoding_uses_the_darts_order():
    genes = SPACES.create("darts").encode(tidy_arch("darts_v2"))
    assert len(genes) == 32
    assert genes[8:20] == (4, 1, 3, 0, 3, 0, 6, 2, 1, 0, 1, 1)


def test_a_genotype_as_people_paste_it():
    clean = "Genotype(normal=[('sep_conv_3x3', 0), ('none', 1)], normal_concat=[2], "
    clean += "reduce=[('none', 0), ('none', 1)], reduce_concat=[2])"
    pasted = 'MINE = Genotype(\n normal=[["sep_conv_3x3",0],(\u2018none\u2019,1),],\n'
    pasted += ' normal_concat=range(2, 3),\r\n reduce=[("none",0),("none",1)])\n'
    assert tidy_arch(pasted) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("darts_v3", "Did you mean 'darts_v"),
        ("Genotype(normal=[('sep_conv_9x9', 0), ('none', 1)])", "Unknown operation 'sep_conv_9x9'"),
        ("Genotype(normal=[('none', 0), ('none', 2)])", "does not exist yet"),
        ("Genotype(normal=[('none', 0)])", "two edges per node"),
        ("Genotype(normal=[('none', 0), ('none', 1)], normal_concat=[7])", "normal_concat"),
        ("Genotype(normal=[('none', 0), ('none', 1)]", "brackets"),
        ("Genotype(normal=exit(3))", "not a number"),
        ("Genotype(normal=" + "[" * 50, "nest deeper"),
        ("Genotype(" + " " * 20_000 + ")", "limit of 10,000"),
        ("|none~0|+|none~0|", "Write it as"),
        ("WRN(depths=[4, 4], widths=[1, 1, 1])", "three numbers"),
    ],
)
def test_bad_texts_name_their_fault(text, cause):
    with pytest.raises(UsageError, match=cause):
        robustnas.build(text)


@pytest.mark.parametrize(
    "size",
    [{"cells": 0}, {"cells": 10**6}, {"channels": 10**6}, {"classes": 1}, {"cells": 200, "channels": 1024}],
)
def test_sizes_past_the_limits_are_refused(size):
    with pytest.raises(UsageError, match=r"between|limit"):
        robustnas.build("darts_v2", **size)


@given(
    source=st.sampled_from(
        [tidy_arch("amoebanet"), tidy_arch("wrn-28-10"), NB201.decode((1, 2, 3, 4, 0, 1))]
    ),
    start=st.integers(0, 500),
    length=st.integers(0, 12),
    insert=st.text("()[],'\"=~|+ 0129abnone_\n\0é-.", max_size=6),
)
def test_damaged_texts_parse_or_are_refused(source, start, length, insert):
    start %= len(source)
    with contextlib.suppress(UsageError):
        arch = tidy_arch(source[:start] + insert + source[start + length :])
        assert tidy_arch(arch) == arch
        assert cost_of(arch, Skeleton(cells=3, channels=4)).params > 0
