import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustnas import UsageError
from robustnas.attacks.base import ATTACKS
from robustnas.attacks.suites import SUITES
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES
from robustnas.strategies.base import STRATEGIES
from robustnas.training.recipes import RECIPES, Recipe, load_recipe

VALUES = st.sampled_from(
    ["0", "1", "-1", "8/255", "1/0", "nan", "inf", "1e999", "true", "a+b", "9" * 400, ""]
) | st.text(max_size=5)


@given(levels=st.integers(0, 254), steps=st.integers(1, 999))
def test_typed_settings_are_read_exactly(levels, steps):
    attack = ATTACKS.create(f" PGD_linf : eps={levels}/255 :Steps= {steps}")
    assert (attack.eps, attack.steps) == (levels / 255, steps)


@pytest.mark.parametrize(
    "registry", [ATTACKS, SUITES, PROXIES, SPACES, STRATEGIES], ids=lambda each: each.kind
)
@given(data=st.data())
def test_any_settings_are_valid_or_refused(registry, data):
    name = data.draw(st.sampled_from(registry.names()))
    pairs = data.draw(
        st.lists(st.tuples(st.sampled_from([*registry.lookup(name).model_fields, "x"]), VALUES), max_size=3)
    )
    with contextlib.suppress(UsageError):
        component = registry.create(name + "".join(f":{key}={value}" for key, value in pairs))
        assert "null" not in component.model_dump_json(exclude_unset=True)  # as NaN and infinity would be


@given(name=st.sampled_from(list(RECIPES)), key=st.sampled_from(list(Recipe.model_fields)), value=VALUES)
def test_any_recipe_is_valid_or_refused(name, key, value):
    with contextlib.suppress(UsageError):
        assert 0 <= load_recipe(f"{name}:{key}={value}").learning_rate(0.4) < float("inf")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("pgd", "Unknown attack 'pgd'"),
        ("fgsm:epss=1", "Did you mean 'eps'"),
        ("fgsm:eps", "key=value"),
        ("fgsm:eps=0:eps=0", "twice"),
        ("pgd-l2:steps=0", "steps='0'"),
        ("fgsm:" + "x" * 2000, "limit"),
    ],
)
def test_mistakes_are_named(spec, cause):
    with pytest.raises(UsageError, match=cause):
        ATTACKS.create(spec)
