"""Options at their limits, in both directions. `ss` and a packet socket are the witnesses."""

import itertools
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.lab import running_lab
from tcpbench.lab.runner import run_in_lab

#: Prints the commonest start of an IP header among the first packets that arrive with payload.
TAP = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
tap.bind((sys.argv[1], 3))
tap.settimeout(60)
print(flush=True)
starts = []
while len(starts) < 40:
    packet, address = tap.recvfrom(100_000)
    if address[2] == socket.PACKET_HOST and len(packet) > 100:
        starts.append(packet[:4].hex())
print(max(starts, key=starts.count))
"""
#: The fields; patterns for `ss` at the sender and at the receiver; one for the IP header.
CASES = {
    "tcp-least": (
        {"ip-tos": 4, "flow-label": 1, "mss": 88, "fq-rate": 10**6, "send-buffer": 1024},
        r"tb4608,.* mss:76 .* pacing_rate \S+/(1Mbps|1000000bps)",
        r"advmss:76 ",
        "60400001",
    ),
    "tcp-most": (
        {"ip-tos": 255, "flow-label": 0xFFFFF, "mss": 32767, "fq-rate": 10**13},
        r" mss:1428 .* pacing_rate \S+/(10Tbps|10000000Mbps|10000000000000bps)",
        "tclass:0xfc",
        "6fcfffff",
    ),
    "udp-ipv4": (
        {"udp": True, "ip-tos": 0xB8, "window-size": 100_000},
        "tb200000,",
        "rb200000,",
        "45b8....",
    ),
    "udp-ipv6": (
        {"udp": True, "ip-tos": 255, "flow-label": 0xFFFFF, "receive-buffer": 70_000},
        "tclass:0xff",
        "rb140000,",
        "6fffffff",
    ),
}
RUNS = list(itertools.product(CASES, ["forward", "reverse"]))


def witness(name, direction):
    """The result, what `ss` said at the sender and at the receiver, and the header."""
    fields = {"duration": "PT2S", "bandwidth": 2_000_000, "reverse": direction == "reverse"}
    hosts = ("dest", "source") if fields["reverse"] else ("source", "dest")
    listings = dict.fromkeys(hosts, "")
    with running_lab(None) as lab, ThreadPoolExecutor(1) as pool:
        argv = [sys.executable, "-c", TAP, lab.interface]
        with lab.popen(hosts[1], argv, stdout=subprocess.PIPE, text=True) as tap:
            tap.stdout.readline()
            run = pool.submit(run_in_lab, lab, {**fields, **CASES[name][0]})
            header = tap.stdout.readline().strip()
        while not run.done():
            for host in hosts:
                argv = ["ss", "-HOtuinm", "--tos"]
                listings[host] += lab.run(host, argv, capture_output=True, text=True).stdout
            time.sleep(0.3)
    return run.result(), *listings.values(), header


@pytest.fixture(scope="module")
def witnessed():
    with ThreadPoolExecutor(len(RUNS)) as pool:
        return dict(zip(RUNS, pool.map(witness, *zip(*RUNS))))


@pytest.mark.parametrize(("name", "direction"), RUNS)
def test_each_option_reaches_the_socket_and_the_wire(witnessed, name, direction):
    result, *seen = witnessed[name, direction]
    assert result["succeeded"]
    for pattern, text in zip(CASES[name][1:], seen):
        assert re.search(pattern, text), text
