//! One trial at one end, from opening the streams to the report.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;
use socket2::Socket;

use crate::auth::GREETING_BYTES;
use crate::control::Frame;
use crate::driver::{emit, Event};
use crate::fault::{Fault, Kind, Result};
use crate::peer::{Peer, LONGEST_WAIT};
use crate::plan::{Plan, Role};
use crate::receiver::Receiver;
use crate::samples::{Progress, Table};
use crate::sender::Sender;
use crate::sockets::{self, Applied};
use crate::streams;
use crate::throttle::Throttle;
use crate::wait::{self, Bell};
use crate::worker::{Halt, Program, Worker};

/// Each sending thread has a 1 MiB pipe, and by default a user may have 64 of those.
const MOST_THREADS: usize = 32;
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default, Serialize)]
pub struct Report {
    fault: Option<Fault>,
    peer_fault: Option<Fault>,
    /// Whether the peer was heard to finish.
    peer_ended: bool,
    start_unix_us: Option<u64>,
    applied: Option<Applied>,
    /// The slowest data path that any thread fell back to.
    path: Option<&'static str>,
    call_bytes: usize,
    threads: usize,
    streams: Vec<Table>,
}

pub fn run(plan: &Plan, mut peer: Peer) -> Report {
    let call_bytes = Throttle::new(plan.rate_bps, plan.call_bytes).call_bytes;
    let mut report = Report { call_bytes, ..Report::default() };
    let mut sockets = Vec::new();
    let open = if peer.is_lead() { streams::connect } else { streams::accept };
    let outcome = open(plan, &mut peer).and_then(|opened| {
        sockets = opened;
        match plan.role {
            Role::Sender => measure::<Sender>(plan, &sockets, &mut peer, &mut report),
            Role::Receiver => measure::<Receiver>(plan, &sockets, &mut peer, &mut report),
        }
    });
    report.fault = outcome.err();
    // After a good run the streams stay open until the peer has taken its last sample too.
    peer.part(report.fault.clone(), Duration::from_millis(plan.budget.farewell_ms));
    drop(sockets);
    Report { peer_ended: peer.has_ended, peer_fault: peer.fault, ..report }
}

fn measure<P: Program>(
    plan: &Plan,
    sockets: &[Socket],
    peer: &mut Peer,
    report: &mut Report,
) -> Result<()> {
    for socket in sockets {
        sockets::set_congestion_and_pacing(socket, &plan.socket)?;
    }
    let first = sockets.first().ok_or(Kind::StreamsFailed.because("a plan with no streams"))?;
    let is_bbr = sockets::congestion(first).starts_with("bbr");
    let halt = Halt::new()?;
    let mut workers = hire::<P>(plan, sockets, &halt, is_bbr, peer.is_lead())?;
    report.threads = workers.len();

    if plan.role == Role::Receiver {
        let watched = || sockets.iter().map(|socket| wait::readable(socket.as_fd())).collect();
        while !peer.wait_in_setup(Kind::NoData, watched())?.contains(&true) {
            if peer.has_ended {
                return Err(Kind::NoData.into());
            }
        }
    }
    let start = Instant::now();
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    report.start_unix_us = since_epoch.ok().map(|time| time.as_micros() as u64);
    report.applied = Some(sockets::read_back(first, &plan.socket)?);
    if plan.socket.flow_label.is_some() {
        sockets.iter().try_for_each(sockets::stop_watching_labels)?;
    }

    let outcome = work(plan, &mut workers, start, &halt, peer);
    report.path = workers.iter().map(Worker::path_name).max_by_key(|&path| path == "copy");
    let mut tables: Vec<_> = workers.into_iter().flat_map(Worker::into_tables).collect();
    tables.sort_by_key(|(number, _)| *number);
    report.streams = tables.into_iter().map(|(_, table)| table).collect();
    outcome
}

/// Deals the streams out to a thread for each core.
fn hire<'a, P: Program>(
    plan: &'a Plan,
    sockets: &'a [Socket],
    halt: &'a Halt,
    is_bbr: bool,
    is_lead: bool,
) -> Result<Vec<Worker<'a, P>>> {
    // The greeting goes from lead to listener, and the lead's acked count includes its SYN.
    let preamble_bytes = match (is_lead, plan.role) {
        (true, Role::Sender) => GREETING_BYTES as u64 + 1,
        (false, Role::Receiver) => GREETING_BYTES as u64,
        _ => 0,
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = sockets.len().min(cores).min(MOST_THREADS);
    let mut workers = Vec::new();
    for _ in 0..threads {
        workers.push(Worker::new(plan, halt, is_bbr)?);
    }
    for (number, socket) in sockets.iter().enumerate() {
        workers[number % threads].adopt(number, socket, P::new(plan, preamble_bytes))?;
    }
    Ok(workers)
}

/// Runs the workers to their end. The first fault stops them all.
fn work<P: Program>(
    plan: &Plan,
    workers: &mut [Worker<P>],
    start: Instant,
    halt: &Halt,
    peer: &mut Peer,
) -> Result<()> {
    let over = Bell::new()?;
    let working = AtomicUsize::new(workers.len());
    let progress: Vec<Mutex<Progress>> = workers.iter().map(|_| Mutex::default()).collect();
    let total = || {
        let each = progress.iter().map(|one| *one.lock().expect("panics abort"));
        each.fold(Progress::default(), Progress::plus)
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        let started = workers.iter_mut().zip(&progress).try_for_each(|(worker, progress)| {
            threads.push(thread::Builder::new().spawn_scoped(scope, || {
                let outcome = worker.run(start, progress);
                if working.fetch_sub(1, Ordering::Relaxed) == 1 || outcome.is_err() {
                    over.ring();
                }
                outcome
            })?);
            Ok(())
        });
        let supervised = started.and_then(|()| supervise(plan, peer, &over, total));
        halt.set();
        let outcomes = threads.into_iter().map(|thread| thread.join().expect("panics abort"));
        outcomes.fold(supervised, Result::and)
    })
}

/// Keeps in touch with the peer and the parent until the work is `over`.
fn supervise(
    plan: &Plan,
    peer: &mut Peer,
    over: &Bell,
    total: impl Fn() -> Progress,
) -> Result<()> {
    let silence_limit = Duration::from_millis(plan.budget.silence_ms);
    let mut next_heartbeat = Instant::now() + LONGEST_WAIT;
    let (mut moved_bytes, mut last_moved) = (0, Instant::now());
    while !peer.wait(vec![wait::readable(over.as_fd())], next_heartbeat.min(peer.deadline))?[0] {
        let now = Instant::now();
        if now >= peer.deadline {
            return Err(Kind::OutOfTime.into());
        }
        peer.arrived_streams.clear();
        if now < next_heartbeat {
            continue;
        }
        next_heartbeat = now + HEARTBEAT_PERIOD;
        let own = total();
        emit(&Event::Progress { own, peer: peer.progress });
        if !peer.has_ended {
            peer.send(&Frame::Progress(own))?;
        }
        if own.bytes > moved_bytes {
            (moved_bytes, last_moved) = (own.bytes, now);
        }
        // On a choked path the control connection can stall while data still moves.
        if now - last_moved.max(peer.last_heard).min(now) > silence_limit {
            return Err(Kind::PeerSilent.into());
        }
    }
    Ok(())
}
