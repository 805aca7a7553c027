//! A token bucket that drops what exceeds its rate, and queues nothing.

use crate::lateness::stretched_s;

/// Tokens are kept as seconds at the policer's rate.
pub struct Policer {
    seconds_per_byte: f64,
    depth_s: f64,
    tokens_s: f64,
    filled_at: f64,
}

impl Policer {
    pub fn new(rate_bps: f64, burst_bytes: f64) -> Self {
        let seconds_per_byte = 8.0 / rate_bps;
        let depth_s = burst_bytes * seconds_per_byte;
        Self { seconds_per_byte, depth_s, tokens_s: depth_s, filled_at: 0.0 }
    }

    pub fn admits(&mut self, now: f64, wire_bytes: usize, stall_s: f64) -> bool {
        let depth_s = stretched_s(self.depth_s, stall_s);
        self.tokens_s = depth_s.min(self.tokens_s + now - self.filled_at);
        self.filled_at = now;
        let cost_s = wire_bytes as f64 * self.seconds_per_byte;
        let admitted = cost_s <= self.tokens_s;
        if admitted {
            self.tokens_s -= cost_s;
        }
        admitted
    }
}
