//! A packet as TUN presents it, and how to cut a run of segments out of a super-packet.
//!
//! With offload the kernel hands over up to 64 KB behind one set of headers, and a virtio
//! header that gives the size of the segments that a NIC would have made of it.

use std::ops::Range;

/// Ethernet's header, checksum, preamble and inter-frame gap.
pub const FRAMING_BYTES: usize = 38;
pub const LARGEST_PACKET_BYTES: usize = VIRTIO_BYTES + IPV6_BYTES + u16::MAX as usize;
/// Anything up to this is an ACK, a handshake or a short message.
const SMALL_PAYLOAD_BYTES: usize = 256;

// `struct virtio_net_hdr`, in the host's byte order.
const VIRTIO_BYTES: usize = 10;
const VIRTIO_GSO_TYPE: usize = 1;
const VIRTIO_HEADER_LENGTH: usize = 2;
const VIRTIO_GSO_SIZE: usize = 4;
const VIRTIO_CHECKSUM_START: usize = 6;
const VIRTIO_CHECKSUM_OFFSET: usize = 8;
const GSO_NONE: u8 = 0;
const GSO_UDP: u8 = 5;

const IPV6_BYTES: usize = 40;
const UDP_BYTES: usize = 8;
const PROTOCOL_TCP: u8 = 6;
const TCP_FIN_AND_PSH: u8 = 0x09;

pub struct Packet {
    bytes: Vec<u8>,
    /// Offsets from the start of the IP header.
    transport_start: usize,
    payload_start: usize,
    payload_bytes: usize,
    /// The payload of every segment but the last.
    segment_bytes: usize,
}

impl Packet {
    /// None if the bytes are too short for their headers.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let ip = bytes.get(VIRTIO_BYTES..)?;
        let (transport_start, is_tcp) = match bytes[VIRTIO_GSO_TYPE] {
            GSO_NONE if ip.first()? >> 4 == 6 => (IPV6_BYTES, *ip.get(6)? == PROTOCOL_TCP),
            GSO_NONE => (usize::from(ip[0] & 0xf) * 4, *ip.get(9)? == PROTOCOL_TCP),
            kind => (virtio_field(&bytes, VIRTIO_CHECKSUM_START), kind != GSO_UDP),
        };
        let transport_bytes = match ip.get(transport_start + 12) {
            Some(offset) if is_tcp => usize::from(offset >> 4) * 4,
            _ => UDP_BYTES,
        };
        // An IP fragment may be shorter than what looks like its transport header.
        let payload_start = ip.len().min(transport_start + transport_bytes);
        let payload_bytes = ip.len() - payload_start;
        let segment_bytes = match virtio_field(&bytes, VIRTIO_GSO_SIZE) {
            0 => payload_bytes,
            size => size,
        };
        Some(Self {
            bytes,
            transport_start,
            payload_start,
            payload_bytes,
            segment_bytes: segment_bytes.max(1),
        })
    }

    pub fn segments(&self) -> usize {
        self.payload_bytes.div_ceil(self.segment_bytes).max(1)
    }

    /// The size of one segment as an IP packet of its own.
    pub fn ip_bytes(&self, segment: usize) -> usize {
        self.payload_start + self.payload_range(&(segment..segment + 1)).len()
    }

    pub fn is_bulk(&self) -> bool {
        self.payload_bytes > SMALL_PAYLOAD_BYTES || self.segments() > 1
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + size_of::<Self>()
    }

    fn payload_range(&self, segments: &Range<usize>) -> Range<usize> {
        let end = self.payload_bytes.min(segments.end * self.segment_bytes);
        segments.start * self.segment_bytes..end
    }

    /// Makes a packet of `segments`: fills `headers`, and returns the bytes that follow them.
    pub fn cut(&self, segments: &Range<usize>, headers: &mut Vec<u8>) -> &[u8] {
        headers.clear();
        if segments.len() == self.segments() {
            return &self.bytes;
        }
        let (original_headers, payload) = self.bytes.split_at(VIRTIO_BYTES + self.payload_start);
        let range = self.payload_range(segments);
        headers.extend_from_slice(original_headers);
        let (virtio, ip) = headers.split_at_mut(VIRTIO_BYTES);
        let (network, transport) = ip.split_at_mut(self.transport_start);
        rewrite_network(network, self.payload_start + range.len(), segments.start);
        self.rewrite_transport(transport, &range);
        set_virtio_field(virtio, VIRTIO_HEADER_LENGTH, self.payload_start);
        if segments.len() == 1 {
            virtio[VIRTIO_GSO_TYPE] = GSO_NONE;
            set_virtio_field(virtio, VIRTIO_GSO_SIZE, 0);
        }
        &payload[range]
    }

    fn rewrite_transport(&self, header: &mut [u8], payload: &Range<usize>) {
        let old_length = (header.len() + self.payload_bytes) as u16;
        let new_length = (header.len() + payload.len()) as u16;
        if self.bytes[VIRTIO_GSO_TYPE] == GSO_UDP {
            set_word(header, 4, new_length);
        } else {
            let first = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
            let sequence = first.wrapping_add(payload.start as u32);
            header[4..8].copy_from_slice(&sequence.to_be_bytes());
            if payload.end < self.payload_bytes {
                header[13] &= !TCP_FIN_AND_PSH;
            }
        }
        // An offloaded checksum holds only the pseudo-header's sum, in which the length changed.
        let at = virtio_field(&self.bytes, VIRTIO_CHECKSUM_OFFSET);
        let sum = internet_sum([word(header, at), !old_length, new_length]);
        set_word(header, at, sum);
    }
}

fn rewrite_network(header: &mut [u8], ip_bytes: usize, first_segment: usize) {
    if header[0] >> 4 == 6 {
        set_word(header, 4, (ip_bytes - IPV6_BYTES) as u16);
        return;
    }
    let identification = word(header, 4).wrapping_add(first_segment as u16);
    set_word(header, 2, ip_bytes as u16);
    set_word(header, 4, identification);
    set_word(header, 10, 0);
    let sum = internet_sum((0..header.len()).step_by(2).map(|at| word(header, at)));
    set_word(header, 10, !sum);
}

/// The ones' complement sum of RFC 1071.
fn internet_sum(words: impl IntoIterator<Item = u16>) -> u16 {
    words.into_iter().fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn virtio_field(bytes: &[u8], at: usize) -> usize {
    u16::from_ne_bytes([bytes[at], bytes[at + 1]]).into()
}

fn set_virtio_field(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_ne_bytes());
}

#[cfg(test)]
pub mod tests;
