"""Run the pair tests on real hosts, with gloo, over links whose rates the kernel really limits."""

import pytest

from tests import support

pytestmark = pytest.mark.engine


@pytest.fixture
def limit(hosts):
    """Limit a host's link both ways. With all links limited, a busy CPU doesn't decide the rates."""
    tc, limited = support.program("tc"), set()

    def ends(name):
        return (hosts.home, f"{name}0"), (hosts.networks[name], "eth0")

    def to(name, rate):
        limited.add(name)
        for network, device in ends(name):
            network.run(tc, *f"qdisc replace dev {device} root tbf rate {rate} burst 32kb latency 1s".split())

    yield to
    for network, device in (end for name in limited for end in ends(name)):
        network.run(tc, "qdisc", "del", "dev", device, "root")


@pytest.mark.parametrize(("rate_of_b", "bad_hosts"), [("100mbit", ""), ("25mbit", "b")])
def test_a_host_whose_link_is_slowed_is_named_and_a_sound_set_raises_no_alarm(
    over_ssh, hosts, limit, rate_of_b, bad_hosts
):
    for name in "abc":
        limit(name, rate_of_b if name == "b" else "100mbit")
    over_ssh.options = ("--hosts", "a,b,c", "--ssh-config", hosts.config)

    over_ssh("all-reduce-pairs", "--duration", 2)

    assert over_ssh.orch("report", over_ssh.folder, "--bad-hosts").stdout.strip() == bad_hosts
    assert ("fabric" in over_ssh.benchmark("all-reduce-pairs")["flags"]) == bool(bad_hosts)
