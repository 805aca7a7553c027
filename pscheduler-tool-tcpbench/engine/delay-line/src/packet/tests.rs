//! A cut must equal the packet that a sender would have built from the same bytes.

use super::*;

#[derive(Clone, Copy)]
pub struct Flow {
    pub ipv6: bool,
    pub udp: bool,
    pub mss: usize,
}

pub const TCP: Flow = Flow { ipv6: false, udp: false, mss: 1448 };

/// Written apart from `internet_sum`, so that one fault cannot hide in both.
fn folded_sum(bytes: &[u8]) -> u16 {
    let pair = |pair: &[u8]| u64::from(pair[0]) * 256 + u64::from(pair[1]);
    let total: u64 = bytes.chunks(2).map(pair).sum();
    ((total - 1) % 0xffff + 1) as u16
}

impl Flow {
    pub fn packet(self, payload_bytes: usize) -> Packet {
        Packet::parse(self.build(0..payload_bytes, true)).unwrap()
    }

    /// The packet that carries this part of the stream. Its numbers wrap early in the stream.
    fn build(self, stream: Range<usize>, is_last: bool) -> Vec<u8> {
        let (protocol, header_bytes, checksum_at) = if self.udp { (17, 8, 6) } else { (6, 32, 16) };
        let length = (header_bytes + stream.len()) as u16;
        let (network, addresses) = self.network_header(protocol, length, stream.start / self.mss);
        let mut transport = vec![0; header_bytes];
        if self.udp {
            set_word(&mut transport, 4, length);
        } else {
            let sequence = (u32::MAX - 2000).wrapping_add(stream.start as u32);
            transport[4..8].copy_from_slice(&sequence.to_be_bytes());
            transport[12] = 8 << 4;
            transport[13] = if is_last { 0x19 } else { 0x10 };
        }
        let pseudo_header = [&addresses[..], &[0, protocol], &length.to_be_bytes()].concat();
        set_word(&mut transport, checksum_at, folded_sum(&pseudo_header));
        let (kind, gso_size) = match (stream.len() > self.mss, self.udp, self.ipv6) {
            (false, _, _) => (0, 0),
            (true, true, _) => (5, self.mss),
            (true, false, true) => (4, self.mss),
            (true, false, false) => (1, self.mss),
        };
        let mut virtio = vec![1, kind];
        let start = network.len();
        for field in [start + header_bytes, gso_size, start, checksum_at] {
            virtio.extend((field as u16).to_ne_bytes());
        }
        let payload = stream.map(|offset| (offset % 251) as u8).collect();
        [virtio, network, transport, payload].concat()
    }

    fn network_header(self, protocol: u8, length: u16, segment: usize) -> (Vec<u8>, Vec<u8>) {
        let addresses: Vec<u8> = (200..if self.ipv6 { 232 } else { 208 }).collect();
        if self.ipv6 {
            let [high, low] = length.to_be_bytes();
            let fixed = [0x60, 0, 0, 0, high, low, protocol, 64];
            return ([&fixed, &addresses[..]].concat(), addresses);
        }
        let fixed = [0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, protocol, 0, 0];
        let mut header = [&fixed, &addresses[..]].concat();
        set_word(&mut header, 2, length + 20);
        set_word(&mut header, 4, 0xfffe_u16.wrapping_add(segment as u16));
        let checksum = !folded_sum(&header);
        set_word(&mut header, 10, checksum);
        (header, addresses)
    }
}

#[test]
fn any_cut_equals_the_packet_built_directly() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let flow = Flow { ipv6: random.bool(), udp: random.bool(), mss: random.usize(48..9000) };
        let payload_bytes = random.usize(1..65000);
        let packet = flow.packet(payload_bytes);
        assert_eq!(packet.segments(), payload_bytes.div_ceil(flow.mss));
        let first = random.usize(..packet.segments());
        let end = random.usize(first + 1..=packet.segments());
        let mut headers = Vec::new();
        let rest = packet.cut(&(first..end), &mut headers);
        let stream = first * flow.mss..payload_bytes.min(end * flow.mss);
        let expected = flow.build(stream, end == packet.segments());
        assert!([&headers, rest].concat() == expected);
    }
}

#[test]
fn each_segment_carries_its_own_headers() {
    let packet = TCP.packet(1448 + 100);
    assert_eq!([packet.ip_bytes(0), packet.ip_bytes(1)], [1500, 152]);
    assert_eq!(TCP.packet(0).ip_bytes(0), 52);
}

#[test]
fn acks_and_short_messages_are_not_bulk() {
    assert!(!TCP.packet(0).is_bulk());
    assert!(!TCP.packet(256).is_bulk());
    assert!(TCP.packet(257).is_bulk());
    assert!(Flow { mss: 88, ..TCP }.packet(176).is_bulk());
}

#[test]
fn a_truncated_packet_is_refused_or_passed_whole() {
    let bytes = TCP.build(0..100, true);
    for length in 0..bytes.len() {
        if let Some(packet) = Packet::parse(bytes[..length].to_vec()) {
            assert_eq!(packet.cut(&(0..1), &mut Vec::new()), &bytes[..length]);
        }
    }
}
