import pytest

from support.commands import tcpbench


@pytest.mark.parametrize(
    ("words", "cure"), [(["-c", "host"], "tcpbench run --dest HOST"), (["-s"], "tcpbench serve")]
)
def test_an_iperf3_habit_is_answered_with_the_command(words, cure):
    done = tcpbench(*words)
    assert done.returncode == 2 and cure in done.stderr
