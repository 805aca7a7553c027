//! What is recorded of each stream at each tick: the columns, and the table that holds them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use rustix::time::{clock_gettime, ClockId};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};

use crate::tcp_info::{bbr, field, memory, BbrInfo, MemoryInfo, TcpInfo};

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
    time_us: u64,
    tally: Tally,
    cpu: CpuTime,
    tcp: TcpInfo,
    memory: MemoryInfo,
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
        let tcp = TcpInfo::read(&socket)?;
        // After the call, which may have waited for the socket's lock.
        let time_us = start.elapsed().as_micros() as u64;
        let bbr = if is_bbr { BbrInfo::read(&socket) } else { BbrInfo::empty() };
        Ok(Self { time_us, tally, cpu, tcp, memory: MemoryInfo::read(&socket), bbr })
    }

    fn payload(&self, counter: crate::tcp_info::Field) -> Option<u64> {
        Some(self.tcp.get(counter)?.saturating_sub(self.tally.preamble_bytes))
    }

    fn cwnd_bytes(&self) -> Option<u64> {
        Some(self.tcp.get(field::SND_CWND)? * self.tcp.get(field::SND_MSS)?)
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
    ("peer_window_bytes", |r| r.tcp.get(field::SND_WND)),
    ("unsent_bytes", |r| r.tcp.get(field::NOTSENT_BYTES)),
    ("unconfirmed_bytes", |r| r.tally.unconfirmed_bytes),
    ("buffer_bytes", |r| r.memory.get(memory::SNDBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::WMEM_QUEUED)),
    ("rtt_us", |r| r.tcp.get(field::RTT)),
    ("rtt_variance_us", |r| r.tcp.get(field::RTTVAR)),
    ("min_rtt_us", |r| r.tcp.get(field::MIN_RTT).filter(|&us| us != u64::from(u32::MAX))),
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
];

pub const RECEIVER_COLUMNS: &[Column] = &[
    ("bytes_received", |r| r.payload(field::BYTES_RECEIVED)),
    ("own_window_bytes", |r| r.tcp.get(field::RCV_WND)),
    ("buffer_bytes", |r| r.memory.get(memory::RCVBUF)),
    ("buffer_used_bytes", |r| r.memory.get(memory::RMEM_ALLOC)),
    ("out_of_order_segments", |r| r.tcp.get(field::RCV_OOOPACK)),
    ("socket_drops", |r| r.memory.get(memory::DROPS)),
];

/// One stream's samples. The first row is the state before any payload, at time 0.
pub struct Table {
    role_columns: &'static [Column],
    rows: Vec<u64>,
}

impl Table {
    pub fn new(role_columns: &'static [Column], ticks: usize) -> Self {
        let width = COMMON_COLUMNS.len() + role_columns.len();
        Self { role_columns, rows: Vec::with_capacity(width * (ticks + 1)) }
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

/// One end's latest totals over its streams, for a live view.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub time_us: u64,
    /// Acknowledged at the sender, read at the receiver.
    pub bytes: u64,
    pub retransmits: u64,
    pub cwnd_bytes: u64,
    /// The highest of any stream.
    pub rtt_us: u64,
}

impl Progress {
    pub fn of_sender(reading: &Reading) -> Self {
        Self {
            time_us: reading.time_us,
            bytes: reading.payload(field::BYTES_ACKED).unwrap_or(0),
            retransmits: reading.tcp.get(field::TOTAL_RETRANS).unwrap_or(0),
            cwnd_bytes: reading.cwnd_bytes().unwrap_or(0),
            rtt_us: reading.tcp.get(field::RTT).unwrap_or(0),
        }
    }

    pub fn of_receiver(reading: &Reading) -> Self {
        Self { time_us: reading.time_us, bytes: reading.tally.bytes, ..Self::default() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            time_us: self.time_us.max(other.time_us),
            bytes: self.bytes + other.bytes,
            retransmits: self.retransmits + other.retransmits,
            cwnd_bytes: self.cwnd_bytes + other.cwnd_bytes,
            rtt_us: self.rtt_us.max(other.rtt_us),
        }
    }
}
