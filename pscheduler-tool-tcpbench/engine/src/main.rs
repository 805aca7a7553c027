//! The engine as a program; the library says what it does.

use rustix::process::{getrlimit, setrlimit, Resource};

fn main() {
    // 256 streams and the strangers at the gate can outgrow the usual soft limit.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    tcpbench_engine::serve();
}
