//! The line numbers that `read` shows. A number on every line would add a twelfth to a source file.

const LINES_PER_NUMBER: usize = 10;

/// Whether a line is shown behind its number and a tab, on a page that starts at line `first`.
///
/// A line that itself starts with digits and a tab always is, so such a start is never the file's own.
pub fn is_numbered(number: usize, first: usize, line: &str) -> bool {
    number == first || number.is_multiple_of(LINES_PER_NUMBER) || leading_digits(line).is_some()
}

/// The digits before a tab.
fn leading_digits(line: &str) -> Option<&str> {
    let (digits, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty() && rest.starts_with('\t')).then_some(digits)
}

/// A number that seems to have been copied from `read` into a line that this unified diff adds. Numbers on two lines in
/// a row are taken to be data.
pub fn copied_number(diff: &str) -> Option<usize> {
    let mut copied = None;
    let mut follows_number = false;
    for line in diff.lines().filter(|line| !line.starts_with('-')) {
        let digits = line.get(1..).and_then(leading_digits);
        if digits.is_some() && follows_number {
            return None;
        }
        follows_number = digits.is_some();
        let added = digits.filter(|_| line.starts_with('+')).and_then(|digits| digits.parse::<usize>().ok());
        copied = copied.or(added.filter(|&number| number == 1 || number.is_multiple_of(LINES_PER_NUMBER)));
    }
    copied
}
