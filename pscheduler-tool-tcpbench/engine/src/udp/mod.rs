//! UDP trials: opening the flows, and the programs at their two ends.

mod arrivals;
pub mod flows;
mod header;
pub mod ledger;
mod pacer;
pub mod receiver;
pub mod sender;

pub use header::{Header, Token};

// From linux/udp.h.
const UDP_SEGMENT: i32 = 103;
pub const UDP_GRO: i32 = 104;
