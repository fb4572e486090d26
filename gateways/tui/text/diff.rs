//! A unified diff, numbered and coloured.

use super::{BAD, BOLD, FAINT, GOOD, Line, PLAIN, WARN, code_rows, hang};

pub fn heading(path: &str, additions: usize, deletions: usize) -> Line {
    Line::of(path, BOLD).join(counts(additions, deletions))
}

pub fn counts(additions: usize, deletions: usize) -> Line {
    Line::of(format!("  +{additions}"), GOOD).and(format!(" -{deletions}"), BAD)
}

/// Lazy, so that showing the start of a long patch costs no more than a short one.
pub fn render(patch: &str, columns: usize) -> impl Iterator<Item = Line> {
    let mut old = 0;
    let mut new = 0;
    let mut hunks = 0;
    patch.lines().skip_while(|line| !line.starts_with("@@")).flat_map(move |line| {
        let (sign, text) = line.split_at_checked(1).unwrap_or((" ", line));
        let (number, style) = match sign {
            "@" => {
                old = start(line, '-');
                new = start(line, '+');
                hunks += 1;
                return Vec::from_iter((hunks > 1).then(|| Line::of("   ⋮", FAINT)));
            }
            "\\" => return vec![Line::of(format!("      {text}"), FAINT)],
            // The note that ends a patch which was cut short.
            "[" => return Line::of(line, WARN).wrap(columns),
            "-" => (old, BAD),
            "+" => (new, GOOD),
            _ => (new, PLAIN),
        };
        old += usize::from(sign != "+");
        new += usize::from(sign != "-");
        let number = Line::of(format!("{number:>4} "), FAINT);
        let rows =
            code_rows(&Line::of(sign, style).fit(2), Line::of(text, style), columns.saturating_sub(number.width()));
        hang(&number, &Line::default().fit(number.width()), rows)
    })
}

/// The first line of one side of `@@ -1,2 +3,4 @@`.
fn start(header: &str, side: char) -> usize {
    let range = header.split(' ').find_map(|word| word.strip_prefix(side));
    range.and_then(|range| range.split(',').next()?.parse().ok()).unwrap_or(1)
}
