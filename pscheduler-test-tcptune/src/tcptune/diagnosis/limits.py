"""The names of the limits, which are part of the result's format."""

from __future__ import annotations

RECEIVE_WINDOW = "receive-window"
RECEIVER_APPLICATION = "receiver-application"
SEND_BUFFER = "send-buffer"
SENDER_APPLICATION = "sender-application"
APPLICATION_WINDOW = "application-window"
PACING = "pacing"
SENDER_CPU = "sender-cpu"
RECEIVER_CPU = "receiver-cpu"
BOTTLENECK = "bottleneck"
LOSS = "loss"
REORDERING = "reordering"
OUTAGE = "outage"
MTU_BLACK_HOLE = "mtu-black-hole"
RAMP_UP = "ramp-up"
INCONCLUSIVE = "inconclusive"

#: The path delivered nothing for a time.
STALLS = (OUTAGE, MTU_BLACK_HOLE)

#: Completes "The flow was held by ...".
CAUSES = {
    RECEIVE_WINDOW: "the receive buffer of {receiver}",
    RECEIVER_APPLICATION: "the reading program on {receiver}",
    SEND_BUFFER: "the send buffer of {sender}",
    SENDER_APPLICATION: "the writing program on {sender}",
    APPLICATION_WINDOW: "the application window",
    PACING: "the pacing cap (fq-rate) on {sender}",
    SENDER_CPU: "a saturated core on {sender}",
    RECEIVER_CPU: "a saturated core on {receiver}",
    BOTTLENECK: "a full path",
    LOSS: "packet loss",
    REORDERING: "reordered packets that TCP took for loss",
    OUTAGE: "an outage and its aftermath",
    MTU_BLACK_HOLE: "an MTU black hole",
}
NAMES = (*CAUSES, RAMP_UP, INCONCLUSIVE)
