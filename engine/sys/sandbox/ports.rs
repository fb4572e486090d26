//! What listens on sockets, by the kernel's tables.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

const LISTENING: &str = "0A";

pub(super) fn table() -> String {
    ["/proc/net/tcp", "/proc/net/tcp6"].map(|file| fs::read_to_string(file).unwrap_or_default()).concat()
}

/// Where each listener of a table answers on loopback.
pub(super) fn listening(table: &str) -> Vec<SocketAddr> {
    let read = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().take(4).collect();
        let [_, local, _, LISTENING] = fields[..] else { return None };
        let (address, port) = local.split_once(':')?;
        // Each word of the address is printed in the machine's byte order.
        let word = |at: usize| Some(u32::from_str_radix(address.get(8 * at..8 * at + 8)?, 16).ok()?.to_ne_bytes());
        let bytes = (0..address.len() / 8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let address = match <[u8; 4]>::try_from(&bytes[..]) {
            Ok(four) => IpAddr::from(four),
            Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
        };
        let address = if address.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address };
        address.is_loopback().then_some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
    };
    table.lines().filter_map(read).collect()
}

/// The loopback addresses on which something listens on this machine. Blocks.
pub fn host_ports() -> Vec<SocketAddr> {
    listening(&table())
}

/// The files of the Unix sockets that are bound now. Blocks.
pub fn host_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut paths: Vec<_> =
        table.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..]))).collect();
    paths.sort();
    paths.dedup();
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|about| about.file_type().is_socket());
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).filter(is_socket).collect()
}
