//! Sessions, messages and events in opencode's shapes. Each is a view of the engine's state.

pub mod ask;
pub mod dialect;
pub mod diff;
pub mod event;
pub mod message;
pub mod part;
pub mod prompt;
pub mod session;

/// An id that ends in numbers, each after `_` and in hexadecimal of at least the given width. Every delta has two
/// such ids, and `format!` would make them cost as much as all its JSON.
fn numbered_id(prefix: &str, owner: &str, numbers: &[(u64, u32)]) -> String {
    let mut id = String::with_capacity(64);
    id.push_str(prefix);
    id.push_str(owner);
    for &(number, width) in numbers {
        id.push('_');
        for place in (0..width.max((u64::BITS - number.leading_zeros()).div_ceil(4))).rev() {
            id.push(char::from(b"0123456789abcdef"[(number >> (4 * place)) as usize & 15]));
        }
    }
    id
}
