//! The system calls that have no safe wrapper: namespaces, TUN set-up and scheduling.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

fn checked(status: libc::c_int) -> io::Result<()> {
    if status < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

pub fn enter_network_namespace(path: &Path) -> io::Result<()> {
    let namespace = File::open(path)?;
    // SAFETY: the call takes no pointers, and the descriptor is open.
    checked(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) })
}

/// A non-blocking TUN device in the current namespace. Its packets start with a virtio header.
pub fn create_tun(name: &str, offload: bool) -> io::Result<File> {
    let tun = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let name_without_terminator = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    for (slot, byte) in name_without_terminator.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &mut request) })?;
    if offload {
        let tcp = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6;
        // Kernels before 6.2 refuse the UDP flags.
        set_offloads(&tun, tcp | libc::TUN_F_USO4 | libc::TUN_F_USO6)
            .or_else(|_| set_offloads(&tun, tcp))?;
    }
    Ok(tun)
}

fn set_offloads(tun: &File, flags: libc::c_uint) -> io::Result<()> {
    let flags = libc::c_ulong::from(flags);
    // SAFETY: TUNSETOFFLOAD takes its flags by value.
    checked(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETOFFLOAD, flags) })
}

/// Asks to run ahead of the programs under test, and names the priority that was granted.
pub fn raise_priority() -> &'static str {
    // SAFETY: all zeros is a valid `sched_param`; it outlives the one call that points to it.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong);
        let mut lowest: libc::sched_param = std::mem::zeroed();
        lowest.sched_priority = 1;
        if libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) == 0 {
            "real-time"
        } else if libc::setpriority(libc::PRIO_PROCESS, 0, -20) == 0 {
            "raised"
        } else {
            "normal"
        }
    }
}

/// Stops glibc from returning freed packet buffers, only to fault them in again.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
    }
}
