import pytest

from orchestrator.errors import OrchError


@pytest.mark.parametrize(
    ("cause", "remedy", "shown"),
    [
        ("It broke.", "Mend it.", "It broke. Mend it."),
        ("sh said: not found", "Mend it.", "sh said: not found. Mend it."),
        ("sh said: not found", "", "sh said: not found"),
        ("These broke:\n  a", "Mend them.", "These broke:\n  a\nMend them."),
    ],
)
def test_a_remedy_never_runs_on_from_its_cause(cause, remedy, shown):
    assert str(OrchError(cause, remedy)) == shown
