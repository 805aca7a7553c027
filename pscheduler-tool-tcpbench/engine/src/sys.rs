//! Every `unsafe` call: the few that neither socket2 nor rustix offers safely.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{c_int, socklen_t};
use rustix::mm::{madvise, Advice};
use rustix::pipe::{vmsplice, IoSliceRaw, SpliceFlags};

/// Reads a socket option into `buffer`, and returns the part that the kernel filled.
pub fn get_option(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    buffer: &mut [u8],
) -> io::Result<&[u8]> {
    let mut length = buffer.len() as socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes, which is the buffer's size.
    check(unsafe { libc::getsockopt(fd, level, name, buffer.as_mut_ptr().cast(), &mut length) })?;
    Ok(&buffer[..buffer.len().min(length as usize)])
}

pub fn set_option(socket: impl AsFd, level: c_int, name: c_int, value: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    let length = value.len() as socklen_t;
    // SAFETY: the kernel reads at most `length` bytes, which is the value's size.
    check(unsafe { libc::setsockopt(fd, level, name, value.as_ptr().cast(), length) })
}

/// Puts references to the pages of `data` into a pipe. They must never change or be reused,
/// because packets may point to them long after this call: hence `'static`.
pub fn lend_pages(pipe_writer: impl AsFd, data: &'static [u8]) -> io::Result<usize> {
    // SAFETY: on the writing end of a pipe the kernel only reads the memory.
    Ok(unsafe { vmsplice(pipe_writer, &[IoSliceRaw::from_slice(data)], SpliceFlags::NONBLOCK) }?)
}

/// Asks for huge pages behind page-aligned `memory`.
pub fn advise_huge_pages(memory: &mut [u8]) -> io::Result<()> {
    // SAFETY: the range is ours, and this advice does not change its contents.
    Ok(unsafe { madvise(memory.as_mut_ptr().cast(), memory.len(), Advice::LinuxHugepage) }?)
}

fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
