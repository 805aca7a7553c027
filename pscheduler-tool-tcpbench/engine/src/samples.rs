//! What is recorded of each stream at each tick: the columns, and the table that holds them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use rustix::time::{clock_gettime, ClockId};
use serde::ser::{SerializeMap, Serializer};
use serde::Serialize;

use crate::tcp_info::{bbr, field, memory, BbrInfo, MemoryInfo, TcpInfo};
use crate::udp::ledger::Counts;
use crate::zerocopy::Completions;

/// Also the kernel's marker for an unlimited pacing rate.
const MISSING: u64 = u64::MAX;
const UNLIMITED_SSTHRESH: u64 = 0x7fff_ffff;

/// What a stream's program has done so far.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub bytes: u64,
    pub calls: u64,
    pub unconfirmed_bytes: Option<u64>,
    /// What the kernel's acked or received count includes that is not payload.
    pub preamble_bytes: u64,
    pub completions: Option<Completions>,
    pub udp: Option<Counts>,
}

/// The thread's time on a core, and waiting for one.
#[derive(Clone, Copy)]
pub struct CpuTime {
    running_us: u64,
    waiting_us: Option<u64>,
}

/// Reads the `CpuTime` of the thread that made it.
pub struct CpuClock(Option<File>);

impl CpuClock {
    pub fn new() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    pub fn read(&self) -> CpuTime {
        let running = clock_gettime(ClockId::ThreadCPUTime);
        let running_us = running.tv_sec as u64 * 1_000_000 + running.tv_nsec as u64 / 1000;
        CpuTime { running_us, waiting_us: self.waiting_ns().map(|ns| ns / 1000) }
    }

    fn waiting_ns(&self) -> Option<u64> {
        let mut text = [0; 80];
        let length = self.0.as_ref()?.read_at(&mut text, 0).ok()?;
        std::str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()
    }
}

pub struct Reading {
    pub time_us: u64,
    pub tally: Tally,
    cpu: CpuTime,
    pub tcp: TcpInfo,
    pub memory: MemoryInfo,
    bbr: BbrInfo,
}

impl Reading {
    pub fn take(
        socket: impl AsFd,
        is_bbr: bool,
        tally: Tally,
        cpu: CpuTime,
        start: Instant,
    ) -> io::Result<Self> {
        let tcp = if tally.udp.is_some() { TcpInfo::empty() } else { TcpInfo::read(&socket)? };
        // After the call, which may have waited for the socket's lock.
        let time_us = start.elapsed().as_micros() as u64;
        let bbr = if is_bbr { BbrInfo::read(&socket) } else { BbrInfo::empty() };
        Ok(Self { time_us, tally, cpu, tcp, memory: MemoryInfo::read(&socket), bbr })
    }

    pub fn min_rtt_us(&self) -> Option<u64> {
        self.tcp.get(field::MIN_RTT).filter(|&us| us != u64::from(u32::MAX))
    }

    /// The size of the receive buffer.
    pub fn buffer_bytes(&self) -> u64 {
        self.memory.get(memory::RCVBUF).unwrap_or(0)
    }

    pub fn payload(&self, counter: crate::tcp_info::Field) -> Option<u64> {
        Some(self.tcp.get(counter)?.saturating_sub(self.tally.preamble_bytes))
    }
}

/// A stream's recent rate, from its samples.
#[derive(Default)]
pub struct Speedometer {
    time_us: u64,
    bytes: u64,
}

impl Speedometer {
    /// Over a shorter time the rate is that of a burst.
    const SHORTEST_SPAN_US: u64 = 50_000;

    /// The rate since the last answer; `None` if that was too lately.
    pub fn bytes_per_second(&mut self, reading: &Reading) -> Option<f64> {
        let span_us = reading.time_us - self.time_us;
        (span_us >= Self::SHORTEST_SPAN_US).then(|| {
            let moved_bytes = reading.tally.bytes - self.bytes;
            *self = Self { time_us: reading.time_us, bytes: reading.tally.bytes };
            moved_bytes as f64 * 1e6 / span_us as f64
        })
    }
}

pub type Column = (&'static str, fn(&Reading) -> Option<u64>);

const COMMON_COLUMNS: &[Column] = &[
    ("time_us", |r| Some(r.time_us)),
    ("bytes", |r| Some(r.tally.bytes)),
    ("calls", |r| Some(r.tally.calls)),
    ("cpu_us", |r| Some(r.cpu.running_us)),
    ("cpu_wait_us", |r| r.cpu.waiting_us),
];

pub const SENDER_COLUMNS: &[Column] = &[
    ("bytes_acked", |r| r.payload(field::BYTES_ACKED)),
    ("bytes_sent", |r| r.tcp.get(field::BYTES_SENT)),
    ("bytes_retransmitted", |r| r.tcp.get(field::BYTES_RETRANS)),
    ("retransmits", |r| r.tcp.get(field::TOTAL_RETRANS)),
    ("timeouts", |r| r.tcp.get(field::TOTAL_RTO)),
    ("dsacks", |r| r.tcp.get(field::DSACK_DUPS)),
    ("reorderings", |r| r.tcp.get(field::REORD_SEEN)),
    ("reordering_segments", |r| r.tcp.get(field::REORDERING)),
    ("ecn_marks", |r| r.tcp.get(field::DELIVERED_CE)),
    ("congestion_state", |r| r.tcp.get(field::CA_STATE)),
    ("mss_bytes", |r| r.tcp.get(field::SND_MSS)),
    ("cwnd_segments", |r| r.tcp.get(field::SND_CWND)),
    ("ssthresh_segments", |r| r.tcp.get(field::SND_SSTHRESH).filter(|&s| s < UNLIMITED_SSTHRESH)),
    ("in_flight_segments", |r| r.tcp.segments_in_flight()),
    ("sacked_segments", |r| r.tcp.get(field::SACKED)),
    ("peer_window_bytes", |r| r.tcp.get(field::SND_WND)),
    ("unsent_bytes", |r| r.tcp.get(field::NOTSENT_BYTES)),
    ("unconfirmed_bytes", |r| r.tally.unconfirmed_bytes),
    ("buffer_bytes", |r| r.memory.get(memory::SNDBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::WMEM_QUEUED)),
    ("rtt_us", |r| r.tcp.get(field::RTT)),
    ("rtt_variance_us", |r| r.tcp.get(field::RTTVAR)),
    ("min_rtt_us", Reading::min_rtt_us),
    ("pacing_bytes_per_s", |r| r.tcp.get(field::PACING_RATE)),
    ("delivery_bytes_per_s", |r| r.tcp.get(field::DELIVERY_RATE)),
    ("application_limited", |r| r.tcp.is_application_limited()),
    ("busy_us", |r| r.tcp.get(field::BUSY_TIME)),
    ("rwnd_limited_us", |r| r.tcp.get(field::RWND_LIMITED)),
    ("sndbuf_limited_us", |r| r.tcp.get(field::SNDBUF_LIMITED)),
    ("bbr_bytes_per_s", |r| r.bbr.bytes_per_second()),
    ("bbr_min_rtt_us", |r| r.bbr.get(bbr::MIN_RTT)),
    ("bbr_pacing_gain_256ths", |r| r.bbr.get(bbr::PACING_GAIN)),
    ("bbr_cwnd_gain_256ths", |r| r.bbr.get(bbr::CWND_GAIN)),
    ("completed_calls", |r| Some(r.tally.completions?.calls)),
    ("copied_calls", |r| Some(r.tally.completions?.copied_calls)),
];

pub const RECEIVER_COLUMNS: &[Column] = &[
    ("bytes_received", |r| r.payload(field::BYTES_RECEIVED)),
    ("segments_received", |r| r.tcp.get(field::DATA_SEGS_IN)),
    ("own_window_bytes", |r| r.tcp.get(field::RCV_WND)),
    ("buffer_bytes", |r| r.memory.get(memory::RCVBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::RMEM_ALLOC)),
    ("out_of_order_segments", |r| r.tcp.get(field::RCV_OOOPACK)),
    ("socket_drops", |r| r.memory.get(memory::DROPS)),
];

pub const UDP_SENDER_COLUMNS: &[Column] = &[
    ("datagrams", |r| Some(r.tally.udp?.datagrams)),
    ("buffer_bytes", |r| r.memory.get(memory::SNDBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::WMEM_ALLOC)),
];

pub const UDP_RECEIVER_COLUMNS: &[Column] = &[
    ("datagrams", |r| Some(r.tally.udp?.datagrams)),
    ("expected_datagrams", |r| Some(r.tally.udp?.expected)),
    ("reordered_datagrams", |r| Some(r.tally.udp?.reordered)),
    ("duplicate_datagrams", |r| Some(r.tally.udp?.duplicates)),
    ("dropped_datagrams", |r| Some(r.tally.udp?.buffer_drops)),
    ("socket_drops", |r| r.memory.get(memory::DROPS)),
    ("jitter_ns", |r| Some(r.tally.udp?.jitter_ns)),
    ("queue_delay_ns", |r| r.tally.udp?.queue_delay_ns),
    ("buffer_bytes", |r| r.memory.get(memory::RCVBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::RMEM_ALLOC)),
];

/// One stream's samples. The first row is the state before any payload, at time 0.
pub struct Table {
    role_columns: &'static [Column],
    rows: Vec<u64>,
}

impl Table {
    pub fn new(role_columns: &'static [Column], ticks: usize) -> Self {
        let width = COMMON_COLUMNS.len() + role_columns.len();
        Self { role_columns, rows: Vec::with_capacity(width * (ticks + 2)) }
    }

    fn columns(&self) -> impl Iterator<Item = &'static Column> {
        COMMON_COLUMNS.iter().chain(self.role_columns)
    }

    pub fn push(&mut self, reading: &Reading) {
        let is_first = self.rows.is_empty();
        self.rows.extend(self.columns().map(|(_, read)| read(reading).unwrap_or(MISSING)));
        if is_first {
            self.rows[0] = 0;
        }
    }
}

/// An object of arrays, without the columns that never had a value.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let width = self.columns().count();
        let mut map = serializer.serialize_map(None)?;
        for (index, (name, _)) in self.columns().enumerate() {
            let cells = self.rows.iter().skip(index).step_by(width);
            let values: Vec<_> = cells.map(|&cell| (cell != MISSING).then_some(cell)).collect();
            if values.iter().any(Option::is_some) {
                map.serialize_entry(name, &values)?;
            }
        }
        map.end()
    }
}
