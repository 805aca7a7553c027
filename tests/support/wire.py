"""The wire protocol, written apart from the engine, so that a test can play a peer that errs."""

import contextlib
import hmac
import json
import os
import socket
import struct
import threading

KNOCK, WELCOME, CONFIRM, STREAM, WRONG_SECRET, BUSY, TOO_OLD, HELLO, CHALLENGE, ANSWER = range(
    1, 11
)
GREETING_BYTES = 56
#: The engine's. Unless told otherwise, this module speaks version 1, as the first release does.
NEWEST_VERSION = 2
PATIENCE_S = 30


def tag(key, *parts):
    return hmac.digest(key, b"".join(parts), "sha256")


def greeting(key, purpose, body=bytes(16), version=1):
    """With no key it is unsigned, as refusals are."""
    start = b"TCPB" + struct.pack(">HBx", version, purpose) + body
    return start + (bytes(32) if key is None else tag(key, start))


def version_and_purpose(greeting):
    return struct.unpack(">HB", greeting[4:7])


def body_of(greeting):
    return greeting[8:24]


def stream_body(trial, stream):
    return struct.pack(">QQ", trial, stream)


def session_key(secret, lead_nonce, listener_nonce):
    return tag(secret.encode(), b"session", lead_nonce, listener_nonce)


def connect(port, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_S, (source, 0))


def receive(connection, size=1 << 20):
    """`size` bytes, or as many as come before the connection ends."""
    data = bytearray()
    with contextlib.suppress(ConnectionError):
        while len(data) < size and (piece := connection.recv(size - len(data))):
            data += piece
    return bytes(data)


class Control:
    """One end of an authenticated control connection."""

    def __init__(self, connection, key, is_lead):
        self.connection, self.key, self._is_lead = connection, key, is_lead
        self._frames_sent = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def sealed(self, frame):
        text = frame if isinstance(frame, bytes) else json.dumps(frame).encode()
        signature = tag(self.key, struct.pack(">?Q", self._is_lead, self._frames_sent), text)
        self._frames_sent += 1
        return struct.pack(">I", len(text)) + text + signature

    def send(self, *frames):
        self.connection.sendall(b"".join(map(self.sealed, frames)))

    def frames(self):
        while len(length := receive(self.connection, 4)) == 4:
            signed = receive(self.connection, int.from_bytes(length, "big") + 32)
            yield json.loads(signed[:-32])

    def await_frame(self, kind):
        return next(frame[kind] for frame in self.frames() if kind in frame)


def lead(port, secret):
    connection, nonce = connect(port), os.urandom(16)
    connection.sendall(greeting(secret.encode(), KNOCK, nonce))
    welcome = receive(connection, GREETING_BYTES)
    key = session_key(secret, nonce, body_of(welcome))
    assert welcome == greeting(key, WELCOME, body_of(welcome))
    connection.sendall(greeting(key, CONFIRM))
    return Control(connection, key, is_lead=True)


def welcome(connection, secret, version=1):
    """The listener's part of the handshake."""
    knock, nonce = receive(connection, GREETING_BYTES), os.urandom(16)
    key = session_key(secret, body_of(knock), nonce)
    connection.sendall(greeting(key, WELCOME, nonce, version))
    receive(connection, GREETING_BYTES)
    return Control(connection, key, is_lead=False)


@contextlib.contextmanager
def listening(attend):
    """Yields a port on loopback, where `attend` gets each connection in a thread of its own."""

    def attend_and_close(connection):
        with connection, contextlib.suppress(OSError):
            connection.settimeout(PATIENCE_S)
            attend(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threads.append(threading.Thread(target=attend_and_close, args=server.accept()[:1]))
                threads[-1].start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threads = [threading.Thread(target=accept)]
        threads[0].start()
        try:
            yield server.getsockname()[1]
        finally:
            server.shutdown(socket.SHUT_RDWR)
            for thread in threads:
                thread.join()


class Relay:
    """Stands between a real lead and a real listener, with their secret.

    `rewrite(frame, control)` sends on `control` whatever should replace the frame.
    """

    def __init__(self, port, secret, rewrite=None, knock_version=NEWEST_VERSION):
        self._port, self._secret, self._knock_version = port, secret, knock_version
        self._rewrite = rewrite or (lambda frame, control: control.send(frame))
        #: As they crossed the wire, by purpose.
        self.greetings = {}

    def __call__(self, near):
        with connect(self._port) as far:
            first = receive(near, GREETING_BYTES)
            if version_and_purpose(first)[1] == STREAM:
                self._pass_on(first, far)
                return _both_ways(_copy, near, far)
            nonce = body_of(first)
            self._pass_on(greeting(self._secret.encode(), KNOCK, nonce, self._knock_version), far)
            self._pass_on(receive(far, GREETING_BYTES), near)
            self._pass_on(receive(near, GREETING_BYTES), far)
            key = session_key(self._secret, nonce, body_of(self.greetings[WELCOME]))
            _both_ways(self._copy_frames, Control(near, key, False), Control(far, key, True))

    def _pass_on(self, greeting, connection):
        self.greetings[version_and_purpose(greeting)[1]] = greeting
        connection.sendall(greeting)

    def _copy_frames(self, source, sink):
        for frame in source.frames():
            self._rewrite(frame, sink)
        sink.connection.shutdown(socket.SHUT_WR)


def _copy(source, sink):
    while piece := source.recv(1 << 16):
        sink.sendall(piece)
    sink.shutdown(socket.SHUT_WR)


def _both_ways(copy, one, other):
    def until_broken(*ends):
        with contextlib.suppress(OSError):
            copy(*ends)

    back = threading.Thread(target=until_broken, args=(other, one))
    back.start()
    until_broken(one, other)
    back.join()
