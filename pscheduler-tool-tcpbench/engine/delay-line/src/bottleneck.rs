//! A link of fixed rate behind a drop-tail queue, shared with simulated cross traffic.
//!
//! The link is a virtual clock: the time at which it will have sent all that it has accepted.
//! Departures follow from arithmetic, so the rate does not depend on when the process wakes.

use fastrand::Rng;

use crate::lateness::stretched_s;
use crate::packet::FRAMING_BYTES;
use crate::settings::Path;

/// Bounds the work of catching up after a silence, and is enough for the queue to settle.
const MOST_CROSS_PACKETS_AT_ONCE: f64 = 5000.0;

pub struct Bottleneck {
    seconds_per_byte: f64,
    depth_s: f64,
    free_at: f64,
    cross_traffic: Option<CrossTraffic>,
}

/// Full-sized packets with Poisson arrivals, which do not slow down when dropped.
struct CrossTraffic {
    packet_s: f64,
    mean_gap_s: f64,
    next_at: f64,
    random: Rng,
}

impl Bottleneck {
    pub fn new(rate_bps: f64, path: &Path, random: Rng) -> Self {
        let packet_bits = 8.0 * (path.mtu + FRAMING_BYTES) as f64;
        Self {
            seconds_per_byte: 8.0 / rate_bps,
            depth_s: path.queue_s,
            free_at: 0.0,
            cross_traffic: (path.cross_traffic_bps > 0.0).then(|| CrossTraffic {
                packet_s: packet_bits / rate_bps,
                mean_gap_s: packet_bits / path.cross_traffic_bps,
                next_at: 0.0,
                random,
            }),
        }
    }

    /// When the segment will have left the link, or None if the queue is full.
    pub fn enqueue(&mut self, now: f64, wire_bytes: usize, stall_s: f64) -> Option<f64> {
        let depth_s = stretched_s(self.depth_s, stall_s);
        self.admit_cross_traffic(now, depth_s);
        let duration_s = wire_bytes as f64 * self.seconds_per_byte;
        self.free_at = departure(self.free_at, now, duration_s, depth_s)?;
        Some(self.free_at)
    }

    fn admit_cross_traffic(&mut self, now: f64, depth_s: f64) {
        let Some(cross) = &mut self.cross_traffic else {
            return;
        };
        let skipped_s = now - cross.next_at - MOST_CROSS_PACKETS_AT_ONCE * cross.mean_gap_s;
        if skipped_s > 0.0 {
            // The older part of a long silence passes as a fluid.
            self.free_at += skipped_s * cross.packet_s / cross.mean_gap_s;
            cross.next_at += skipped_s;
        }
        while cross.next_at <= now {
            self.free_at = departure(self.free_at, cross.next_at, cross.packet_s, depth_s)
                .unwrap_or(self.free_at);
            cross.next_at -= cross.mean_gap_s * (1.0 - cross.random.f64()).ln();
        }
    }
}

fn departure(free_at: f64, arrival: f64, duration_s: f64, depth_s: f64) -> Option<f64> {
    (free_at - arrival <= depth_s).then(|| free_at.max(arrival) + duration_s)
}
