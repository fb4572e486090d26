//! Which of sed's scripts only print. Others can write files, read them, or run commands.

/// Commands are `p`, `d`, `q`, `=` and `s/…/…/`, each after up to two addresses.
pub fn only_prints(script: &str) -> bool {
    let mut rest = script;
    while !rest.is_empty() {
        let Some(after) = after_command(rest.trim_start_matches(' ')).filter(|_| !script.contains('\n')) else {
            return false;
        };
        rest = match after.trim_start_matches(' ').strip_prefix(';') {
            Some(next) => next,
            None => return after.trim_start_matches(' ').is_empty(),
        };
    }
    true
}

fn after_command(text: &str) -> Option<&str> {
    let mut rest = after_address(text)?;
    if let Some(second) = rest.strip_prefix(',') {
        rest = after_address(second)?;
    }
    let rest = rest.trim_start_matches([' ', '!']);
    match rest.strip_prefix("s/") {
        Some(parts) => Some(after_part(after_part(parts)?)?.trim_start_matches(['g', 'p', 'I'])),
        None => rest.strip_prefix(['p', 'd', 'q', '=']),
    }
}

fn after_address(text: &str) -> Option<&str> {
    match text.strip_prefix('/') {
        Some(pattern) => after_part(pattern),
        None => Some(text.trim_start_matches(|c: char| c.is_ascii_digit() || "$+".contains(c))),
    }
}

/// Skips to the next slash, if every sed ends the part there: it is not escaped, and not inside brackets.
fn after_part(text: &str) -> Option<&str> {
    let (part, rest) = text.split_once('/')?;
    let is_closed = |inside: &str| inside.trim_start_matches('^').find(']').is_some_and(|at| at > 0);
    let is_plain = !part.ends_with('\\') && part.split('[').skip(1).all(is_closed);
    is_plain.then_some(rest)
}
