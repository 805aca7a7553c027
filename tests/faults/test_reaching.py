"""The way to the dest's port: filters, other programs, NAT, and names with two families."""

import pytest

from support.lab import need_program
from support.scene import assert_failed, assert_whole, staged

PORTS = "{ 5201, 5001, 5101 }"
PUBLIC = {"source": "198.51.100.1", "dest": "203.0.113.2"}


@pytest.mark.parametrize(
    ("front", "action", "sign"),
    [
        ("plugins", "drop", "no answer"),
        ("plugins", "reject with icmpx admin-prohibited", "no route to host"),
        ("command", "reject with tcp reset", "connection refused"),
    ],
)
def test_a_filtered_port(plugins, front, action, sign):
    with staged(plugins, front) as scene:
        scene.filter("dest", f"tcp dport {PORTS} {action}")
        assert_failed(scene.test(), f"192.0.2.2:5201: {sign}", "firewall")
        if front == "command":
            scene.unfilter("dest")
            scene.assert_serves_again()


def test_a_firewall_that_passes_one_connection(plugins):
    with staged(plugins) as scene:
        scene.filter("dest", "tcp dport 5201 ct state new ct count over 1 drop")
        assert_failed(scene.test(), "did not open", "firewall")


def test_filtered_udp(plugins):
    with staged(plugins) as scene:
        scene.filter("dest", f"udp dport {PORTS} drop")
        assert_failed(scene.test(udp=True), "UDP does not pass", "firewalls")


@pytest.mark.parametrize(("front", "holder"), [("plugins", "iperf3"), ("command", "silent")])
def test_a_taken_port_is_passed_over(plugins, front, holder):
    with staged(plugins, front) as scene:
        if holder == "silent":
            scene.occupy_silently(5201)
        else:
            need_program("iperf3")
            scene.occupy(["iperf3", "--server", "--forceflush"])
        assert_whole(scene.test(), 1)


def test_no_free_port_is_named_as_the_cause(plugins):
    with staged(plugins) as scene:
        scene.occupy_silently(5201, 5001, 5101)
        result = scene.test()
    assert_failed(result, "192.0.2.2 cannot listen: port 5201, 5001, 5101 is in use")


def test_run_tells_a_silent_program_from_a_filter(plugins):
    with staged(plugins, "command") as scene:
        scene.serve_words = ("--port", "6000")
        scene.occupy_silently(5201)
        assert_failed(scene.test(), "192.0.2.2:5201: open but silent", "tcpbench serve")


def translate(scene, host):
    """The host has only its private address, and the other one sees only the public one."""
    private, public = scene.lab.address(host), PUBLIC[host]
    other = "dest" if host == "source" else "source"
    scene.filter(host, f"ip daddr {public} dnat ip to {private}", "prerouting", "nat")
    scene.filter(host, f"ip saddr {private} snat ip to {public}", "postrouting", "nat")
    scene.shell(other, f"ip route add {public} dev lab0; ip route add blackhole {private}")


@pytest.mark.parametrize(
    ("front", "translated", "binds", "udp", "reverse"),
    [
        ("plugins", ["source"], False, False, True),
        ("plugins", ["source"], True, True, False),
        ("plugins", ["dest"], True, False, False),
        ("plugins", ["dest"], False, True, True),
        ("plugins", ["source", "dest"], False, False, False),
        ("plugins", ["source", "dest"], True, True, True),
        ("command", ["source", "dest"], True, False, True),
        ("command", ["source", "dest"], False, True, False),
    ],
)
def test_one_to_one_nat(plugins, front, translated, binds, udp, reverse):
    with staged(plugins, front) as scene:
        fields = {host: PUBLIC[host] for host in translated}
        for host in translated:
            translate(scene, host)
            if binds:
                fields[f"{host}_bind"] = scene.lab.address(host)
        result = scene.test(**fields, udp=udp, reverse=reverse, parallel=2, bandwidth=2_000_000)
    assert_whole(result, 1)
    assert not udp or result["udp"]["lost"] == 0


@pytest.mark.parametrize("host", ["source", "dest"])
def test_binding_to_the_public_address_is_explained(plugins, host):
    with staged(plugins) as scene:
        translate(scene, host)
        result = scene.test(**{host: PUBLIC[host], f"{host}_bind": PUBLIC[host]})
    assert_failed(result, f"{host}-bind {PUBLIC[host]} is not an address", "the private one")


def name_both_families(scene):
    """In a hosts file that only the lab's programs see."""
    hosts = scene.folder / "hosts"
    names = [(scene.lab.address(h, version), h) for h in scene.wrappers for version in (4, 6)]
    hosts.write_text("".join(f"{address} {host}.test\n" for address, host in names))
    hosts.chmod(0o644)
    for wrapper in scene.wrappers.values():
        wrapper += ["sh", "-c", 'mount -n --bind "$0" /etc/hosts && exec "$@"', str(hosts)]
    return {"source": "source.test", "dest": "dest.test"}


@pytest.mark.parametrize(
    ("front", "dead", "how", "more"),
    [
        ("plugins", 6, "silent", {}),
        ("plugins", 4, "silent", {"udp": True, "dest_bind": "dest.test"}),
        ("plugins", 6, "silent", {"dest_bind": "dest.test", "source_bind": "source.test"}),
        ("plugins", 6, "no-route", {"reverse": True}),
        ("command", 4, "no-route", {}),
    ],
)
def test_a_name_with_one_dead_family(plugins, front, dead, how, more):
    with staged(plugins, front) as scene:
        if how == "silent":
            scene.filter("dest", f"meta nfproto ipv{dead} drop")
        else:
            scene.shell("source", f"ip -{dead} route flush dev lab0")
        result = scene.test(**name_both_families(scene), **more)
    assert_whole(result, 1)
    assert result["ip-version"] == {4: 6, 6: 4}[dead]


def test_the_dead_family_asked_for_names_the_address_and_port(plugins):
    with staged(plugins) as scene:
        scene.filter("dest", "meta nfproto ipv6 drop")
        result = scene.test(**name_both_families(scene), ip_version=6)
    assert_failed(result, "source.test found no receiver on dest.test ([2001:db8::2]:5201")
