//! The line numbers that `read` shows. A number on every line would add a twelfth to a source file.

const LINES_PER_NUMBER: usize = 10;
/// A tab would make a numbered line look indented deeper than its neighbours.
pub const AFTER_NUMBER: char = '→';

/// Whether a line is shown behind its number and an arrow, on a page that starts at line `first`.
///
/// A line that itself starts with digits and an arrow always is, so such a start is never the file's own.
pub fn is_numbered(number: usize, first: usize, line: &str) -> bool {
    number == first || number.is_multiple_of(LINES_PER_NUMBER) || leading_digits(line).is_some()
}

/// The digits before an arrow.
pub fn leading_digits(line: &str) -> Option<&str> {
    let (digits, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty() && rest.starts_with(AFTER_NUMBER)).then_some(digits)
}

/// A number that seems to have been copied from `read` into a line that this unified diff adds. It may be any, since a
/// page may start at any line. Numbers on two lines in a row are taken to be data.
pub fn copied_number(diff: &str) -> Option<usize> {
    let lines: Vec<&str> = diff.lines().filter(|line| !line.starts_with('-')).collect();
    let digits: Vec<Option<&str>> = lines.iter().map(|line| line.get(1..).and_then(leading_digits)).collect();
    let has_digits = |at: usize| digits.get(at).is_some_and(Option::is_some);
    let stands_alone = |at: usize| !at.checked_sub(1).is_some_and(has_digits) && !has_digits(at + 1);
    let mut added = (0..lines.len()).filter(|&at| lines[at].starts_with('+') && stands_alone(at));
    added.find_map(|at| digits[at]?.parse().ok())
}
