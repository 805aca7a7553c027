"""Bulk data goes only to an address that has proved the secret, and a recording proves nothing."""

import contextlib
import socket

import pytest

from support import wire
from support.fronts import BRIEF, SECRET, Slot, run, serve, side_by_side, until

REVERSE = {**BRIEF, "reverse": True, "duration": "PT5S"}


def propose(port, secret, **fields):
    control = wire.lead(port, secret)
    control.send({"note": {"spec": {**REVERSE, **fields}}})
    control.await_frame("ready")
    return control


def greet(port, greeting):
    connection = wire.connect(port)
    connection.sendall(greeting)
    return connection


def udp_socket(port):
    flow = socket.socket(type=socket.SOCK_DGRAM)
    flow.connect(("127.0.0.1", port))
    flow.settimeout(wire.PATIENCE_S)
    return flow


def waiting_datagrams(flow):
    flow.setblocking(False)
    datagrams = []
    with contextlib.suppress(BlockingIOError, ConnectionRefusedError):
        while True:
            datagrams.append(flow.recv(1 << 16))
    return datagrams


def test_a_recorded_handshake_opens_nothing_at_either_end():
    with serve() as server:
        relay = wire.Relay(server.port, SECRET)
        with wire.listening(relay) as port:
            assert run(port, "--reverse")["succeeded"]
        recorded = relay.greetings

        with greet(server.port, recorded[wire.KNOCK]) as again:
            assert wire.receive(again, wire.GREETING_BYTES) != recorded[wire.WELCOME]
            again.sendall(recorded[wire.CONFIRM])
            assert wire.receive(again) == b""
        with propose(server.port, SECRET) as control:
            with greet(server.port, recorded[wire.STREAM]) as stream:
                assert wire.receive(stream) == b""
            fresh = wire.greeting(control.key, wire.STREAM, wire.stream_body(0, 0))
            with greet(server.port, fresh) as stream:
                assert len(wire.receive(stream, 10_000)) == 10_000
                with greet(server.port, fresh) as copy:
                    assert wire.receive(copy) == b""

    with wire.listening(
        lambda lead: lead.sendall(recorded[wire.WELCOME]) or wire.receive(lead)
    ) as port:
        assert "another secret" in run(port)["error"]


@pytest.mark.parametrize("secret", [SECRET, ""], ids=["secret", "no-secret"])
def test_udp_goes_only_to_the_address_that_returns_this_trials_nonce(secret):
    def hello(control, flow):
        greeting = wire.greeting(control.key, wire.HELLO, wire.stream_body(0, 0))
        flow.send(greeting)
        return greeting, wire.greeting(control.key, wire.ANSWER, wire.body_of(flow.recv(100)))

    with serve(secret) as server:
        with propose(server.port, secret, udp=True) as control, udp_socket(server.port) as flow:
            recorded = hello(control, flow)
            flow.send(recorded[1])
            assert len(flow.recv(2000)) > 1000
        assert "lost" in next(line for line in server.process.stdout if "--udp" not in line)

        # A lead that forges another's address can send from it, but never sees the nonce.
        with propose(server.port, secret, udp=True) as control, udp_socket(server.port) as victim:
            for greeting in recorded:
                victim.send(greeting)
            hello(control, victim)
            for guess in (recorded[1], wire.greeting(control.key, wire.ANSWER)):
                victim.send(guess)
            with pytest.raises(socket.timeout):
                control.connection.settimeout(0.3)
                control.await_frame("go")
            assert waiting_datagrams(victim) == []


@pytest.mark.parametrize("secret", [SECRET, ""], ids=["secret", "no-secret"])
def test_the_addresses_in_a_spec_never_steer_serves_traffic(secret):
    with serve(secret) as server, socket.socket(type=socket.SOCK_DGRAM) as bystander:
        bystander.bind(("127.0.0.3", server.port))
        names = {"source": "127.0.0.3", "source-bind": "127.0.0.3", "dest": "127.0.0.3"}
        with (
            propose(server.port, secret, udp=True, **names) as control,
            udp_socket(server.port) as flow,
        ):
            flow.send(wire.greeting(control.key, wire.HELLO, wire.stream_body(0, 0)))
            flow.send(wire.greeting(control.key, wire.ANSWER, wire.body_of(flow.recv(100))))
            assert len(flow.recv(2000)) > 1000
        assert waiting_datagrams(bystander) == []


class Service:
    """Not tcpbench: it swallows or echoes what comes, and counts it."""

    def __init__(self, echoes):
        self._echoes = echoes
        self.byte_counts = []

    def __call__(self, connection):
        connection.settimeout(0.2)
        count = 0
        with contextlib.suppress(OSError):
            while piece := connection.recv(1 << 16):
                count += len(piece)
                connection.sendall(piece * self._echoes)
        self.byte_counts.append(count)


@contextlib.contextmanager
def service(echoes):
    """Yields its port and counts. It may get one greeting on each connection, and no UDP."""
    counter = Service(echoes)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        with wire.listening(counter) as port:
            udp.bind(("127.0.0.1", port))
            yield port, counter.byte_counts
        assert waiting_datagrams(udp) == []
    assert max(counter.byte_counts) == wire.GREETING_BYTES


def test_a_dest_that_is_some_other_service_gets_only_greetings():
    def from_the_shell(echoes, words, secret):
        with service(echoes) as (port, _):
            assert "found no receiver" in run(port, *words, secret=secret)["error"]

    def scheduled(echoes, fields):
        # It keeps trying, since the receiver may only be late.
        with service(echoes) as (port, counts), Slot(port, **fields).start(0):
            until(lambda: len(counts) >= 5)

    cases = [
        (from_the_shell, False, [], ""),
        (from_the_shell, True, ["--udp"], ""),
        (from_the_shell, True, ["--reverse"], SECRET),
        (scheduled, True, {"udp": True}),
    ]
    side_by_side(lambda case: case[0](*case[1:]), cases)


def test_a_listeners_word_to_go_starts_no_udp():
    def say_go(connection):
        control = wire.welcome(connection, SECRET)
        control.send({"ready": {"trial": 0}}, {"go": {"trial": 0}})
        for _ in range(4):
            datagram, lead = udp.recvfrom(1 << 16)
            sizes.append(len(datagram))
            udp.sendto(datagram, lead)

    sizes = []
    with wire.listening(say_go) as port, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", port))
        udp.settimeout(wire.PATIENCE_S)
        assert not run(port, "--udp")["succeeded"]
        assert {*sizes, *map(len, waiting_datagrams(udp))} == {wire.GREETING_BYTES}
