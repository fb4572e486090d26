//! Ports for a server that starts later, or starts again.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Below the ports that the system hands out by itself.
const FIRST: u32 = 20_000;
const COUNT: u32 = 10_000;

/// A free port that no other test takes while nothing listens on it, as one could take any that port 0 gave.
pub fn own_port() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(100);
    let next = |_| (FIRST + start.wrapping_add(TAKEN.fetch_add(1, Relaxed)) % COUNT) as u16;
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    (0..COUNT).map(next).find(is_free).expect("a free port").to_string()
}
