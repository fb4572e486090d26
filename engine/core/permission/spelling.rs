//! Rules as people and other programs write them. One that could match nothing is rewritten, or else refused.

use super::{Action, Permission, Rule, matches};
use crate::tool::foreign_name;

const NARROWER_READS: [&str; 4] = ["grep", "glob", "list", "skill"];
/// Permissions of opencode that stand for nothing here.
const FOREIGN: [&str; 4] = ["doom_loop", "lsp", "codesearch", "todoread"];
/// Each pair multiplies the rules that a pattern becomes.
const BRACES_MAX: usize = 2;
/// What expanding braces may produce: for one rule of config, or for all the rules of a session.
const EXPANDED_BYTES_MAX: usize = 1 << 20;

/// Text copied from a web page has spaces that only look like spaces, and characters that show as nothing.
pub fn plain_spaces(text: &str) -> String {
    let seen = text.chars().filter(|c| !['\u{200b}', '\u{2060}', '\u{feff}'].contains(c));
    seen.map(|c| if c.is_whitespace() && !c.is_ascii() { ' ' } else { c }).collect()
}

/// The permission that `name` means. A tool's name stands for the permission that covers it.
pub fn permission(name: &str) -> Result<String, String> {
    let name = plain_spaces(name);
    let name = name.trim();
    let lower = name.to_ascii_lowercase();
    let wanted = match lower.as_str() {
        "shell" => "bash",
        "write" | "apply_patch" | "patch" => "edit",
        other => other,
    };
    let (kind, rest) = name.split_once("__").map_or(("", name), |(kind, rest)| (&lower[..kind.len()], rest));
    let of_tools = Permission::OF_TOOLS.map(Permission::name);
    let second_checks = Permission::SECOND_CHECKS.map(Permission::name);
    let mut known = [&of_tools[..], &second_checks, &NARROWER_READS, &FOREIGN].into_iter().flatten();
    if known.any(|known| matches(wanted, known, "") && !wanted.contains(' ')) {
        Ok(wanted.to_owned())
    } else if kind == "mcp" || kind == "plugin" {
        Ok(foreign_tool(kind, rest))
    } else if ["*", "mcp_*"].iter().any(|start| name.starts_with(start)) && !name.contains(['(', ' ']) {
        Ok(name.to_owned())
    } else {
        Err(format!(
            "`{name}` is not a permission: use `*`, `mcp__SERVER__TOOL` or one of {}, {}",
            of_tools.join(", "),
            second_checks.join(", ")
        ))
    }
}

/// The name under which the tools that `OWNER` or `OWNER__TOOL` means are offered.
fn foreign_tool(kind: &str, name: &str) -> String {
    let clean = || name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-*?".contains(c), "_");
    match name.split_once("__") {
        _ if name.contains(['*', '?']) => format!("{kind}__{}", clean()),
        Some((owner, tool)) => foreign_name([kind, owner, tool]),
        None => format!("{kind}__{}__*", clean()),
    }
}

/// A session's own rules, read as those of config are. An unknown permission is kept, since clients send such names.
pub fn spell_out(written: &[Rule]) -> Result<Vec<Rule>, String> {
    let mut bytes_left = EXPANDED_BYTES_MAX;
    let mut all = Vec::new();
    for rule in written {
        let name = permission(&rule.permission).unwrap_or_else(|_| rule.permission.clone());
        all.extend(expand(&name, &rule.pattern, rule.action, &mut bytes_left)?);
    }
    Ok(all)
}

/// The rules that do what one with this pattern was meant to.
pub fn rules(permission: &str, written: &str, action: Action) -> Result<Vec<Rule>, String> {
    let mut bytes_left = EXPANDED_BYTES_MAX;
    expand(permission, written, action, &mut bytes_left)
}

fn expand(permission: &str, written: &str, action: Action, bytes_left: &mut usize) -> Result<Vec<Rule>, String> {
    let pattern = plain_spaces(written).trim().replace("${HOME}", "$HOME");
    let mut patterns = match Permission::named(permission) {
        _ if pattern == "*" => vec![pattern],
        Some(known) if known.is_on_commands() => command(pattern, action)?,
        Some(Permission::WebFetch) => site(&pattern, action),
        Some(Permission::Mcp | Permission::Plugin) if !pattern.starts_with(permission) && !pattern.starts_with('*') => {
            vec![foreign_tool(permission, &pattern)]
        }
        // A file's name may really hold such a space.
        _ => path(&pattern, bytes_left)?.into_iter().chain([written.trim().to_owned()]).collect(),
    };
    patterns.sort_unstable();
    patterns.dedup();
    Ok(patterns.into_iter().map(|pattern| Rule { permission: permission.to_owned(), pattern, action }).collect())
}

fn command(mut pattern: String, action: Action) -> Result<Vec<String>, String> {
    if !pattern.contains(['"', '\'', '\\']) {
        // A command is matched as its words with one space between them.
        pattern = pattern.split_whitespace().collect::<Vec<_>>().join(" ");
        if action != Action::Allow && pattern.split(' ').any(|word| ["|", "&&", "||"].contains(&word)) {
            return Err(format!(
                "`{pattern}` would match nothing: each command of a line is judged alone, so name one"
            ));
        }
    }
    // `git push:*` is another program's `git push *`. It also stays as it is, for `npm run test:*`.
    let prefix = pattern.strip_suffix(":*").map(|start| format!("{} *", start.trim_end()));
    Ok(prefix.into_iter().chain([pattern]).collect())
}

fn site(pattern: &str, action: Action) -> Vec<String> {
    let pattern = pattern.strip_prefix("domain:").unwrap_or(pattern);
    let (scheme, rest) = pattern.split_at(pattern.find("://").map_or(0, |at| at + 3));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let pattern = format!("{}{path}", format!("{scheme}{host}").to_lowercase());
    let is_domain = scheme.is_empty() && path.is_empty() && !host.contains('*');
    match action {
        Action::Allow if is_domain => vec![format!("http://{pattern}/*"), format!("https://{pattern}/*")],
        _ if is_domain => vec![format!("*.{pattern}"), pattern],
        _ => vec![pattern],
    }
}

/// Without its quotes, with `{a,b}` spelled out, and with `**/` also standing for no directory at all.
fn path(pattern: &str, bytes_left: &mut usize) -> Result<Vec<String>, String> {
    let too_many = "a rule's braces expand to too many patterns; list fewer choices, or use `*`";
    *bytes_left = bytes_left.checked_sub(pattern.len()).ok_or(too_many)?;
    let unquoted = ['"', '\''].iter().find_map(|&quote| pattern.strip_prefix(quote)?.strip_suffix(quote));
    let pattern = unquoted.unwrap_or(pattern);
    let braces = pattern.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    match braces.filter(|(_, (choices, _))| choices.contains(',')) {
        Some((start, (choices, end))) if pattern.matches('{').count() <= BRACES_MAX => {
            let mut patterns = Vec::new();
            for choice in choices.split(',') {
                patterns.extend(path(&format!("{start}{choice}{end}"), bytes_left)?);
            }
            Ok(patterns)
        }
        _ => Ok(vec![pattern.to_owned(), pattern.replace("**/", "")]),
    }
}
