//! The sender and receiver of tcpbench.
//!
//! A parent process drives the engine with JSON lines on standard input (see `driver`). The engine
//! reports facts and judges nothing. It exits when its input closes, so it dies with its parent.

mod auth;
mod control;
mod crew;
mod dial;
mod driver;
mod fault;
mod gate;
mod payload;
mod peer;
mod placement;
mod plan;
mod progress;
mod receiver;
mod samples;
mod sender;
mod sockets;
mod streams;
mod sys;
mod tcp_info;
mod throttle;
mod trial;
mod udp;
mod wait;
mod wakeups;
mod worker;
mod zerocopy;

use rustix::process::{getrlimit, setrlimit, Resource};

fn main() {
    // 256 streams and the strangers at the gate can outgrow the usual soft limit.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    driver::serve();
}
