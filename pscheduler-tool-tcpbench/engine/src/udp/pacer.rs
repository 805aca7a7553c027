//! When a UDP flow may send, and how many datagrams.
//!
//! Nothing slows UDP down, so a burst of the sender's own making would pass for loss on the path.

use std::time::Duration;

/// A batch holds this much time's worth of datagrams, and at least one.
const BATCH_S: f64 = 0.000_25;
/// A late sender may send this much time's worth at once.
const LONGEST_BURST_S: f64 = 0.005;
/// It makes up the rest, to this extent, by running a little fast.
const LONGEST_DEBT_S: f64 = 0.1;
const CATCH_UP_FACTOR: f64 = 1.03;

pub struct Pacer {
    gap_s: f64,
    batch: usize,
    /// When the datagrams so far are paid for: at the rate, and at the rate of catching up.
    due_s: f64,
    hurried_due_s: f64,
}

impl Pacer {
    pub fn new(rate_bps: u64, datagram_bytes: usize, largest_batch: usize) -> Self {
        let gap_s = datagram_bytes as f64 * 8.0 / rate_bps.max(1) as f64;
        let batch = ((BATCH_S / gap_s) as usize).clamp(1, largest_batch);
        Self { gap_s, batch, due_s: 0.0, hurried_due_s: 0.0 }
    }

    /// The number of datagrams to send now, or the time until which to rest.
    pub fn allowance(&mut self, now: Duration) -> Result<usize, Duration> {
        let (now_s, next_s) = (now.as_secs_f64(), self.due_s.max(self.hurried_due_s));
        if now_s < next_s {
            return Err(Duration::from_secs_f64(next_s) + Duration::from_micros(1));
        }
        self.due_s = self.due_s.max(now_s - LONGEST_DEBT_S);
        self.hurried_due_s = self.hurried_due_s.max(now_s - LONGEST_BURST_S);
        Ok(self.batch)
    }

    pub fn spend(&mut self, datagrams: usize) {
        self.due_s += datagrams as f64 * self.gap_s;
        self.hurried_due_s += datagrams as f64 * self.gap_s / CATCH_UP_FACTOR;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the pacer from `from` to `to`, with wake-ups that come up to 3 ms late.
    fn datagrams_sent(pacer: &mut Pacer, from: Duration, to: Duration) -> f64 {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut now, mut total) = (from, 0);
        while now < to {
            match pacer.allowance(now) {
                Ok(count) => {
                    pacer.spend(count);
                    total += count;
                }
                Err(until) => now = until + Duration::from_micros(random.u64(..3000)),
            }
        }
        total as f64
    }

    #[test]
    fn holds_any_rate_despite_late_wake_ups() {
        for bps in [1_000_000, 50_000_000, 10_000_000_000, 100_000_000_000] {
            let mut pacer = Pacer::new(bps, 1250, 50);
            let sent = datagrams_sent(&mut pacer, Duration::ZERO, Duration::from_secs(10));
            let ratio = sent * 1000.0 / bps as f64;
            assert!((0.998..1.002).contains(&ratio), "{bps} bit/s gave {ratio}");
        }
    }

    #[test]
    fn a_stall_ends_in_no_long_burst() {
        let mut pacer = Pacer::new(1_000_000_000, 1250, 50);
        let sent = datagrams_sent(&mut pacer, Duration::from_secs(5), Duration::from_millis(5010));
        assert!((1000.0..1600.0).contains(&sent), "{sent} in the time of 1000");
    }
}
