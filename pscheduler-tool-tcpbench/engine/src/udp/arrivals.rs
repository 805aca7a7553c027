//! When datagrams arrived, on a clock that nobody sets. The kernel stamps them with the time of
//! day, and a step of that would pass for jitter and for a queue.

use rustix::time::{clock_gettime, ClockId};

/// A thread that lost its core between reading the two clocks would see a step where none was.
const LONGEST_READING_NS: i64 = 20_000;
const SMALLEST_STEP_NS: u64 = 50_000;

#[derive(Default)]
pub struct ArrivalClock {
    /// The time of day less the monotonic clock. Slewing moves both alike.
    offset_ns: Option<i64>,
    /// Whether stamps from before a step may still be queued.
    is_mixed: bool,
}

impl ArrivalClock {
    /// Called after each read of the socket, before its stamps are used.
    pub fn look_for_step(&mut self) {
        let before_ns = read_ns(ClockId::Monotonic);
        let offset_ns = read_ns(ClockId::Realtime) - before_ns;
        if read_ns(ClockId::Monotonic) - before_ns <= LONGEST_READING_NS {
            self.adopt(offset_ns);
        } else {
            self.is_mixed = true;
        }
    }

    fn adopt(&mut self, offset_ns: i64) {
        if self.offset_ns.get_or_insert(offset_ns).abs_diff(offset_ns) >= SMALLEST_STEP_NS {
            *self = Self { offset_ns: Some(offset_ns), is_mixed: true };
        }
    }

    pub fn note_empty_socket(&mut self) {
        self.is_mixed = false;
    }

    pub fn steady_ns(&self, stamp_ns: u64) -> Option<u64> {
        Some(stamp_ns.wrapping_sub(self.offset_ns.filter(|_| !self.is_mixed)? as u64))
    }
}

fn read_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_either_way_leaves_no_trace() {
        const OFFSET_NS: i64 = 1 << 60;
        for step_ns in [-5_000_000_000, 1_000_000] {
            let mut clock = ArrivalClock::default();
            clock.adopt(OFFSET_NS);
            clock.adopt(OFFSET_NS + LONGEST_READING_NS);
            assert_eq!(clock.steady_ns((OFFSET_NS + 100) as u64), Some(100));
            clock.adopt(OFFSET_NS + step_ns);
            assert_eq!(clock.steady_ns((OFFSET_NS + 200) as u64), None);
            clock.note_empty_socket();
            assert_eq!(clock.steady_ns((OFFSET_NS + step_ns + 300) as u64), Some(300));
        }
    }
}
