"""A peer of another release: each pair either works, or says which to upgrade."""

from support import wire
from support.fronts import SECRET, run, serve, side_by_side
from support.results import assert_consistent
from support.wire import NEWEST_VERSION

NOVELTIES = {"novel": {"parts": [1.5, None, "text"]}, "novel-share": 0.5}


def as_a_later_release(frame, control):
    ((kind, fields),) = frame.items()
    if result := fields.get("result"):
        measurement = result["measurement"]
        for part in (result, result["facts"], measurement, *measurement["streams"]):
            part.update(NOVELTIES)
        for name in ("applied", "usage", "placement"):
            measurement[name].update(NOVELTIES)
    fields.get("offer", {}).update(NOVELTIES)
    control.send({"novel-kind": NOVELTIES}, {kind: {**fields, **NOVELTIES}})


def test_a_newer_peer_falls_back_and_its_additions_are_passed_over():
    def through_a_later_release(words):
        with serve() as server:
            relay = wire.Relay(server.port, SECRET, as_a_later_release, knock_version=9)
            with wire.listening(relay) as port:
                result = run(port, *words)
        assert wire.version_and_purpose(relay.greetings[wire.WELCOME])[0] == NEWEST_VERSION
        assert result["succeeded"], result["error"]
        assert result["diagnosis"]["limit"]
        assert_consistent(result)

    side_by_side(through_a_later_release, [[], ["--reverse", "--sweep", "parallel=1,2"]])


def test_a_lead_that_is_too_old_is_told_so_and_serve_carries_on():
    with serve() as server:
        with wire.connect(server.port) as lead:
            lead.sendall(wire.greeting(SECRET.encode(), wire.KNOCK, version=0))
            assert wire.receive(lead) == wire.greeting(None, wire.TOO_OLD, version=NEWEST_VERSION)
        with wire.lead(server.port, SECRET) as control:
            control.send({"note": {"spec": {"dest": "127.0.0.1", "novel-option": 1}}})
            assert "novel-option" in control.await_frame("end")["fault"]["detail"]


def test_a_listener_with_no_version_in_common_is_named_with_both_versions():
    def has_dropped_ours(connection):
        wire.receive(connection, wire.GREETING_BYTES)
        connection.sendall(wire.greeting(None, wire.TOO_OLD, version=7))

    def refuses(case):
        version, attend = case
        with wire.listening(attend) as port:
            error = run(port)["error"]
        assert f"version {version} there, {NEWEST_VERSION} here" in error and "upgrade" in error

    welcomes = [(n, lambda lead, n=n: wire.welcome(lead, SECRET, version=n)) for n in (0, 9)]
    side_by_side(refuses, [(7, has_dropped_ours), *welcomes])


def test_a_result_of_a_later_schema_is_refused_and_not_guessed_at():
    def renumber(frame, control):
        frame.get("note", {}).get("result", {}).update(schema=2)
        control.send(frame)

    with serve() as server, wire.listening(wire.Relay(server.port, SECRET, renumber)) as port:
        assert "install the same tcpbench" in run(port)["error"]
