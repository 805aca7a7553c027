//! The path's arithmetic, on a simulated clock.

use super::*;
use crate::packet::tests::TCP;

/// The rate at which one full segment, 1538 bytes on the wire, takes a millisecond.
const SEGMENT_PER_MS: f64 = 1538.0 * 8000.0;

fn link(adjust: impl FnOnce(&mut Path)) -> Link {
    let mut path = Path { rtt_s: 0.1, queue_s: 1.0, mtu: 1500, ..Path::default() };
    adjust(&mut path);
    Link::new(&path, &mut Rng::with_seed(path.seed))
}

fn send(link: &mut Link, segments: usize, now: f64) {
    link.accept(TCP.packet(segments * TCP.mss), now, 0.0);
}

/// Each piece's due time and segments, in order of delivery.
fn drain(link: &mut Link) -> Vec<(f64, Range<usize>)> {
    let pieces = std::iter::from_fn(|| link.take_due(f64::MAX));
    let delivered = pieces.map(|piece| (piece.due, piece.segments)).collect();
    assert_eq!(link.held_bytes, 0);
    delivered
}

fn segments_in(pieces: &[(f64, Range<usize>)]) -> Vec<usize> {
    pieces.iter().flat_map(|piece| piece.1.clone()).collect()
}

#[test]
fn a_clean_path_delays_a_packet_whole_by_half_the_rtt() {
    let mut link = link(|_| {});
    send(&mut link, 44, 1.0);
    assert!(link.take_due(1.049).is_none());
    assert_eq!(drain(&mut link), [(1.05, 0..44)]);
}

#[test]
fn a_slow_link_spaces_a_super_packet_at_its_wire_rate() {
    let mut link = link(|path| path.rate_bps = Some(SEGMENT_PER_MS * 3.5));
    send(&mut link, 42, 0.0);
    let pieces = drain(&mut link);
    assert_eq!(segments_in(&pieces), Vec::from_iter(0..42));
    for (due, segments) in pieces {
        assert!(segments.len() <= 4);
        assert!((due - 0.05 - segments.end as f64 * 0.001 / 3.5).abs() < 1e-9);
    }
}

#[test]
fn a_full_queue_drops_the_tail_unless_the_emulator_caused_the_burst() {
    for (stall_s, survivors) in [(0.0, 11), (0.004, 11), (0.04, 40)] {
        let mut link = link(|path| (path.rate_bps, path.queue_s) = (Some(SEGMENT_PER_MS), 0.0105));
        link.accept(TCP.packet(40 * TCP.mss), 0.0, stall_s);
        let pieces = drain(&mut link);
        assert_eq!(segments_in(&pieces), Vec::from_iter(0..survivors));
        assert_eq!(link.counters.dropped_by_queue, 40 - survivors as u64);
        assert!((pieces.last().unwrap().0 - 0.05 - survivors as f64 * 0.001).abs() < 1e-9);
    }
}

#[test]
fn loss_is_drawn_for_each_segment_and_follows_the_seed() {
    let survivors = |seed| {
        let mut link = link(|path| (path.loss, path.seed) = (0.1, seed));
        (0..250).for_each(|_| send(&mut link, 40, 0.0));
        let survivors = segments_in(&drain(&mut link));
        assert_eq!(survivors.len() as u64 + link.counters.dropped_by_loss, 10_000);
        survivors
    };
    assert!((8900..9100).contains(&survivors(1).len()));
    assert_eq!(survivors(1), survivors(1));
    assert_ne!(survivors(1), survivors(2));
}

#[test]
fn acks_escape_loss_reordering_and_the_policer() {
    let mut link = link(|path| (path.loss, path.reorder, path.policer_bps) = (1.0, 1.0, Some(1.0)));
    send(&mut link, 0, 0.0);
    assert_eq!(drain(&mut link), [(0.05, 0..1)]);
    assert_eq!(link.counters.reordered, 0);
}

#[test]
fn reordered_segments_all_arrive_late_by_the_delay() {
    let mut link = link(|path| (path.reorder, path.reorder_delay_s) = (0.25, 0.01));
    send(&mut link, 44, 0.0);
    let pieces = drain(&mut link);
    let (prompt, late) = pieces.split_at(pieces.partition_point(|piece| piece.0 == 0.05));
    assert!(late.iter().all(|piece| (piece.0 - 0.06).abs() < 1e-9));
    assert_eq!(segments_in(late).len() as u64, link.counters.reordered);
    assert!(!late.is_empty() && !prompt.is_empty());
    let mut all = segments_in(&pieces);
    all.sort();
    assert_eq!(all, Vec::from_iter(0..44));
}

#[test]
fn the_policer_passes_its_burst_and_then_its_rate_without_delay() {
    let mut link = link(|path| {
        (path.policer_bps, path.policer_burst_bytes) = (Some(SEGMENT_PER_MS), 10.5 * 1538.0);
    });
    send(&mut link, 40, 1.0);
    assert_eq!(drain(&mut link), [(1.05, 0..10)]);
    (1..=1000).for_each(|ms| send(&mut link, 3, 1.0 + f64::from(ms) / 1000.0));
    assert_eq!(segments_in(&drain(&mut link)).len(), 1000);
}

#[test]
fn cross_traffic_makes_the_wait_of_an_m_d_1_queue() {
    // At 80% load the mean wait is 0.8 / (2 * 0.2) = 2 packet times. The longer gap between
    // probes is a silence that is skipped in part.
    for (gap_s, probes) in [(0.1, 5000), (3600.0, 1000)] {
        let mut link = link(|path| {
            (path.rate_bps, path.cross_traffic_bps) = (Some(SEGMENT_PER_MS), 0.8 * SEGMENT_PER_MS);
        });
        let wait_s = |probe| {
            let now = f64::from(probe) * gap_s;
            send(&mut link, 0, now);
            drain(&mut link)[0].0 - now - 0.05 - 90.0 * 8.0 / SEGMENT_PER_MS
        };
        let mean_s = (1..=probes).map(wait_s).sum::<f64>() / f64::from(probes);
        assert!((0.0017..0.0023).contains(&mean_s), "{mean_s}");
    }
}

#[test]
fn a_black_hole_judges_each_segment_by_its_own_size() {
    let mut link = link(|path| path.black_hole_mtu = Some(1400));
    link.accept(TCP.packet(2 * 1448 + 1348), 0.0, 0.0);
    assert_eq!(drain(&mut link), [(0.05, 2..3)]);
}

#[test]
fn memory_is_bounded() {
    let mut link = link(|_| {});
    link.held_bytes = MOST_HELD_BYTES - 100_000;
    (0..2).for_each(|_| send(&mut link, 44, 0.0));
    assert_eq!(link.counters.dropped_by_overload, 44);
}
