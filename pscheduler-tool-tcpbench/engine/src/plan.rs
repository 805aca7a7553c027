//! One end's orders for one trial. Each end gets them from its own parent, never from the peer.

use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Sender,
    Receiver,
}

/// Options for every data socket of this end. `None` leaves the choice to the kernel.
#[derive(Deserialize)]
pub struct SocketOptions {
    pub congestion: Option<String>,
    pub send_buffer_bytes: Option<u64>,
    pub receive_buffer_bytes: Option<u64>,
    pub mss_bytes: Option<u32>,
    pub pacing_bps: Option<u64>,
    pub no_delay: bool,
    pub tos: Option<u32>,
    pub flow_label: Option<u32>,
}

#[derive(Deserialize)]
pub struct Plan {
    pub trial: u32,
    pub role: Role,
    pub streams: usize,
    /// When to sample, from the first byte. The trial ends at the last.
    pub ticks_ms: Vec<u64>,
    pub socket: SocketOptions,
    pub zero_copy: bool,
    /// The size of each read or write.
    pub call_bytes: Option<usize>,
    /// The rate at which this end's program writes or reads each stream.
    pub rate_bps: Option<u64>,
    pub application_window_bytes: Option<u64>,
    pub budget: Budget,
}

/// How long each phase may take.
#[derive(Deserialize)]
pub struct Budget {
    /// From these orders to the first byte.
    pub setup_ms: u64,
    /// With no frame and no data from the peer.
    pub silence_ms: u64,
    /// For the peer to finish once this end has.
    pub farewell_ms: u64,
    /// From these orders to the report, whatever happens.
    pub total_ms: u64,
}
