//! What the delay line is told at start. `tcpbench.lab.path.Path` checks and explains the values.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The network namespaces of the source and the destination.
    pub namespaces: [PathBuf; 2],
    pub interface: String,
    pub offload: bool,
    pub path: Path,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Path {
    pub rtt_s: f64,
    pub rate_bps: Option<f64>,
    pub queue_s: f64,
    pub loss: f64,
    pub reorder: f64,
    pub reorder_delay_s: f64,
    pub policer_bps: Option<f64>,
    pub policer_burst_bytes: f64,
    pub cross_traffic_bps: f64,
    pub mtu: usize,
    pub black_hole_mtu: Option<usize>,
    pub seed: u64,
}
