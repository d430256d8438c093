import warnings

import pytest

from mmdata import DataError
from mmdata.config.components import check_components


def passing_on(transform, **options): ...


def check(**options):
    check_components({"_component_": f"{__name__}.passing_on", **options}, "dataset")


@pytest.mark.parametrize("key", ["new_system_prompt", "image_dir"])
def test_the_text_none_is_refused_in_an_option_that_may_be_passed_on(key):
    with pytest.raises(DataError, match=f"dataset.{key} is the text 'None'"):
        check(**{key: "None"})


def test_a_wrong_type_only_warns_since_the_builder_may_use_the_option_itself():
    with pytest.warns(UserWarning, match="dataset.streaming is not valid"):
        check(streaming="false")
    with warnings.catch_warnings(action="error"):
        check(streaming=False, new_system_prompt=None, my_own="None")
