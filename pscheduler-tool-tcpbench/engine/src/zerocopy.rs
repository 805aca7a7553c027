//! Sending with MSG_ZEROCOPY, and counting what the kernel copied after all.

use std::io;

use socket2::Socket;

use crate::sys;
use crate::wait::unless_blocked;

const SO_ZEROCOPY: i32 = 60;
// From linux/errqueue.h.
const ORIGIN_ZEROCOPY: u8 = 5;
const CODE_COPIED: u8 = 1;

/// One stream's writes that the kernel is done with.
#[derive(Clone, Copy, Default)]
pub struct Completions {
    pub calls: u64,
    pub copied_calls: u64,
}

pub fn enable(socket: &Socket) -> io::Result<()> {
    sys::set_option(socket, libc::SOL_SOCKET, SO_ZEROCOPY, &1i32.to_ne_bytes())
}

impl Completions {
    /// Packets point to `data` long after this call, hence `'static`.
    pub fn send(&mut self, socket: &Socket, data: &'static [u8]) -> io::Result<usize> {
        self.collect(socket)?;
        match socket.send_with_flags(data, libc::MSG_ZEROCOPY) {
            // Out of optmem_max or of lockable memory. Waiting would make that the flow's window.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                socket.send(data).inspect(|_| self.count(1, true))
            }
            outcome => outcome,
        }
    }

    fn collect(&mut self, socket: &Socket) -> io::Result<()> {
        while let Some(notice) = unless_blocked(sys::take_error_notice(socket))? {
            if let Some(notice) = notice.filter(|notice| notice.ee_origin == ORIGIN_ZEROCOPY) {
                let calls = u64::from(notice.ee_data.wrapping_sub(notice.ee_info)) + 1;
                self.count(calls, notice.ee_code & CODE_COPIED != 0);
            }
        }
        Ok(())
    }

    fn count(&mut self, calls: u64, were_copied: bool) {
        self.calls += calls;
        self.copied_calls += if were_copied { calls } else { 0 };
    }
}
