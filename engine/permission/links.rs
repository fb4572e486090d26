//! Rules that name a path through a symlink.

use std::path::Path;

use tidecode_core::permission::{self, Action, Permission, Rule, RuleSet, fixed_start};
use tidecode_sys::fs::real_path;

/// Rule names that are not permissions, but whose patterns may be paths.
const ALSO_ON_PATHS: &[&str] = &["grep", "glob", "list", "*"];

/// Whether [`follow_links`] would look at the disk for this rule.
pub fn guards_a_path(rule: &Rule) -> bool {
    let name = rule.permission.as_str();
    let is_on_paths = Permission::named(name).map_or(ALSO_ON_PATHS.contains(&name), Permission::is_on_paths);
    rule.action != Action::Allow && rule.pattern != "*" && is_on_paths
}

/// Calls are judged by their real paths, so a deny or an ask that names a symlink gets a copy for its target.
/// An allow gets none: a symlink must not widen it. Blocks.
pub fn follow_links(sets: &mut [RuleSet], root: &Path, home: &Path) {
    for RuleSet(rules) in sets {
        let twins = |rule: Rule| {
            let real = guards_a_path(&rule).then(|| real_pattern(&rule.pattern, root, home)).flatten();
            let twin = real.map(|pattern| Rule { pattern, ..rule.clone() });
            [rule].into_iter().chain(twin)
        };
        *rules = std::mem::take(rules).into_iter().flat_map(twins).collect();
    }
}

/// `None` if no symlink stands before the pattern's first wildcard.
fn real_pattern(pattern: &str, root: &Path, home: &Path) -> Option<String> {
    let (written, rest) = fixed_start(pattern, root, home)?;
    let real = real_path(&written).ok().filter(|real| *real != written)?;
    Some(permission::escape(real.to_str()?) + rest)
}
