"""Options at their limits, in both directions. `ss` and a packet socket are the witnesses."""

import re
import subprocess
import sys

import pytest

from support.lab import running_lab
from tcpbench.lab.runner import TCPBENCH, lab_spec
from tcptune.flags import spec_to_cli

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
print(max(starts, key=starts.count), flush=True)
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


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_each_option_reaches_the_socket_and_the_wire(monkeypatch, name, reverse):
    fields, *patterns, header = CASES[name]
    fields = {"duration": "PT30S", "bandwidth": 2_000_000, "reverse": reverse, **fields}
    sender, receiver = ("dest", "source") if reverse else ("source", "dest")
    monkeypatch.setenv("TCPBENCH_SECRET", "0123456789abcdef" * 2)
    with running_lab(None) as lab:
        argv = [sys.executable, "-c", TAP, lab.interface]
        tap = lab.popen(receiver, argv, stdout=subprocess.PIPE, text=True)
        server = lab.popen("dest", [*TCPBENCH, "serve", "--once"], stdout=subprocess.PIPE)
        with tap.stdout, server.stdout:
            assert tap.stdout.readline() and server.stdout.readline()
            words = ["run", "--json", "--no-store", *spec_to_cli(lab_spec(lab, fields))]
            lab.popen("source", [*TCPBENCH, *words], stdout=subprocess.DEVNULL)
            assert re.match(header, tap.stdout.readline())
            for host, pattern in zip((sender, receiver), patterns):
                sockets = lab.run(host, ["ss", "-HOtuinm", "--tos"], capture_output=True, text=True)
                assert re.search(pattern, sockets.stdout), sockets.stdout
