//! How far the delay line fell behind its schedule, and how the path makes up for it.
//!
//! After a stall the emulator reads at once what the sender sent over the whole stall, and
//! releases the ACKs that it owed in a lump, which draws another burst. A real path would have
//! seen neither, so for a while the queue and the policer take a burst as long as the stall.
//! The link still spaces the packets, so a stall costs delay and never adds rate.

/// Waking takes some tens of microseconds even on an idle host; that is not starvation.
const TOLERANCE_S: f64 = 0.001;
/// Seconds of allowance withdrawn per second. A flow below 95% of the link drains faster.
const FADE_RATE: f64 = 0.05;

#[derive(Default)]
pub struct Lateness {
    pub worst_s: f64,
    /// The time spent more than `TOLERANCE_S` behind.
    pub total_s: f64,
    counted_until: f64,
    /// How long a burst takes to come round again as ACKs.
    echo_s: f64,
    stall_s: f64,
    fades_from: f64,
}

impl Lateness {
    pub fn new(echo_s: f64) -> Self {
        Self { echo_s, ..Self::default() }
    }

    /// Notes that the oldest packet still held at `now` is due at `due`.
    pub fn observe(&mut self, now: f64, due: f64) {
        let late_s = now - due;
        self.worst_s = self.worst_s.max(late_s);
        if late_s > TOLERANCE_S {
            self.total_s += now - self.counted_until.max(due + TOLERANCE_S);
            self.counted_until = now;
        }
        if late_s > self.recent_stall_s(now) {
            self.stall_s = late_s;
            self.fades_from = now + late_s + self.echo_s;
        }
    }

    pub fn recent_stall_s(&self, now: f64) -> f64 {
        (self.stall_s - FADE_RATE * (now - self.fades_from).max(0.0)).max(0.0)
    }
}

/// The depth of a queue or token bucket after a stall. A deep one stays as it is: it drained
/// during the stall by as much as the burst brings.
pub fn stretched_s(depth_s: f64, stall_s: f64) -> f64 {
    depth_s.max(stall_s + stall_s.min(depth_s))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_counted_once_however_many_packets_it_held() {
        let mut lateness = Lateness::new(0.1);
        for packet in 0..20 {
            lateness.observe(1.02, 1.0 + f64::from(packet) * 0.001);
        }
        lateness.observe(2.0005, 2.0);
        lateness.observe(3.0, f64::INFINITY);
        assert!((lateness.worst_s - 0.02).abs() < 1e-9);
        assert!((lateness.total_s - 0.019).abs() < 1e-9);
    }

    #[test]
    fn the_allowance_lasts_a_round_trip_and_then_fades() {
        let mut lateness = Lateness::new(0.1);
        lateness.observe(1.02, 1.0);
        assert!((lateness.recent_stall_s(1.13) - 0.02).abs() < 1e-9);
        assert!((lateness.recent_stall_s(1.34) - 0.01).abs() < 1e-9);
        assert_eq!(lateness.recent_stall_s(2.0), 0.0);
    }

    #[test]
    fn only_a_shallow_queue_stretches() {
        assert_eq!(stretched_s(100.0, 20.0), 100.0);
        assert_eq!(stretched_s(2.0, 20.0), 22.0);
        assert_eq!(stretched_s(2.0, 0.0), 2.0);
    }
}
