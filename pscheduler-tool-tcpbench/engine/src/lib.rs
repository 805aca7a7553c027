//! The sender and receiver of tcpbench.
//!
//! A parent process drives the engine with JSON lines on standard input (see `driver`). The engine
//! reports facts and judges nothing. It exits when its input closes, so it dies with its parent.
//!
//! The public modules read other hosts' bytes, and are public only so that `fuzz/` can reach them.

pub mod auth;
mod cap;
pub mod control;
mod crew;
mod dial;
mod driver;
mod fault;
mod gate;
pub mod note;
mod payload;
mod peer;
mod placement;
mod plan;
mod probes;
mod progress;
mod receiver;
mod samples;
mod sender;
mod sockets;
mod streams;
mod sys;
pub mod tcp_info;
mod throttle;
mod trial;
pub mod udp;
mod wait;
mod wakeups;
mod worker;
mod zerocopy;

pub use driver::serve;
