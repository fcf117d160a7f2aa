"""The onnx package's node tests, in the standard domain and with numeric or bool tensors."""

import pytest

from onnx_suite import cases, runner


@pytest.fixture(scope="module")
def suite():
    return cases.load()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("device", "form"), [("reference", "given"), *(("cpu", form) for form in cases.FORMS)]
)
def test_only_the_listed_cases_fail(suite, device, form):
    todo = [cases.FORMS[form](case) for case in suite]
    listed = runner.expected_failures(device, form)
    assert runner.surprises(todo, runner.failures(todo, device), listed) == []


def test_the_list_holds_real_cases_and_under_two_percent_of_them(suite):
    listed = runner.expected_failures("reference")
    assert set(listed) <= {case.name for case in suite}
    assert len(listed) <= 0.02 * len(suite)
