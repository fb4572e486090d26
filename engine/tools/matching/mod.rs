//! Finding the text that an edit or a patch quotes, and saying where it nearly is. All of it takes linear time.

mod nearest;
mod runs;

pub use nearest::nearest_text;
pub use runs::runs;

/// So many places are named where a text occurs more often than it should.
pub const PLACES_NAMED_MAX: usize = 10;

/// Such as `lines 3, 8, 21`. `numbers` are in order, and one more than can be named shows that there are more.
pub fn line_list(numbers: impl Iterator<Item = usize>) -> String {
    let mut numbers: Vec<usize> = numbers.take(PLACES_NAMED_MAX + 1).collect();
    let more = if numbers.len() > PLACES_NAMED_MAX { ", ..." } else { "" };
    numbers.truncate(PLACES_NAMED_MAX);
    numbers.dedup();
    let unit = if numbers.len() == 1 { "line" } else { "lines" };
    format!("{unit} {}{more}", numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
}

pub fn count_newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// Whether `quoted` has the U+FFFD that `read` shows for bytes of `text` that are not UTF-8. It cannot match them.
pub fn quotes_invalid_bytes(text: &[u8], quoted: &[&str]) -> bool {
    quoted.iter().any(|part| part.contains(char::REPLACEMENT_CHARACTER)) && str::from_utf8(text).is_err()
}
