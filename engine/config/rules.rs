//! The `permission` key, in config and in agent files, as rule sets.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use tidecode_core::permission::spelling::{self, permission};
use tidecode_core::permission::{Action, Rule, RuleSet, matches};

fn action(word: &str) -> Option<Action> {
    match word.trim().to_ascii_lowercase().as_str() {
        "allow" => Some(Action::Allow),
        "ask" => Some(Action::Ask),
        "deny" => Some(Action::Deny),
        _ => None,
    }
}

fn expect_action<E: de::Error>(word: &str) -> Result<Action, E> {
    action(word).ok_or_else(|| E::custom(format!("`{word}` is not an action: use allow, ask or deny")))
}

/// An entry of the `allow`, `ask` or `deny` list: `NAME [glob]`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct ListEntry {
    permission: String,
    pattern: String,
}

impl TryFrom<String> for ListEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let (name, pattern) = text.split_once(char::is_whitespace).unwrap_or((text, "*"));
        Ok(Self { permission: permission(name)?, pattern: pattern.to_owned() })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum RuleKey {
    List(Action),
    Permission(String),
}

impl TryFrom<String> for RuleKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        action(&key).map_or_else(|| permission(&key).map(Self::Permission), |action| Ok(Self::List(action)))
    }
}

/// One action for everything, or a map of glob to action in the order written.
struct Patterns(Vec<(String, Action)>);

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Patterns {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("allow, ask or deny, or a map of glob to one of them")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Self, E> {
        Ok(Self(vec![("*".to_owned(), expect_action(word)?)]))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((pattern, word)) = map.next_entry::<String, String>()? {
            self.0.push((pattern, expect_action(&word)?));
        }
        Ok(self)
    }
}

/// A map's denies again, each key's in a set of its own, so that `"grep": "allow"` or `"*": "allow"` further down
/// cannot lift those of `read`. Only a key that names some of a family, as `read` does of `*`, makes an exception.
fn guards(keys: &[Vec<Rule>]) -> impl Iterator<Item = Vec<Rule>> {
    keys.iter().enumerate().filter_map(|(at, rules)| {
        let family = &rules.iter().find(|rule| rule.action == Action::Deny)?.permission;
        let is_member = |rule: &&Rule| {
            let name = &rule.permission;
            name != family && (matches(family, name, "") || name.starts_with(&format!("{family}__")))
        };
        let (exceptions, others): (Vec<_>, Vec<_>) = keys[at + 1..].iter().flatten().partition(is_member);
        others.iter().any(|rule| rule.action != Action::Deny).then(|| rules.iter().chain(exceptions).cloned().collect())
    })
}

struct Sets(Vec<RuleSet>);

impl<'de> Deserialize<'de> for Sets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Sets {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("lists named allow, ask and deny, or a map of permission to action")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Self, E> {
        let rule = Rule { permission: "*".into(), pattern: "*".into(), action: expect_action(word)? };
        Ok(Self(vec![RuleSet(vec![rule])]))
    }

    /// Merged config holds one entry per layer.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut layers: A) -> Result<Self, A::Error> {
        while let Some(Self(sets)) = layers.next_element()? {
            self.0.extend(sets);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut mapped = Vec::new();
        let mut listed = Vec::new();
        while let Some(key) = map.next_key()? {
            match key {
                RuleKey::List(action) => {
                    for ListEntry { permission, pattern } in map.next_value::<Vec<ListEntry>>()? {
                        listed.extend(spelling::rules(&permission, &pattern, action).map_err(de::Error::custom)?);
                    }
                }
                RuleKey::Permission(name) => {
                    let patterns = map.next_value::<Patterns>()?.0.into_iter();
                    let rules = patterns.map(|(pattern, action)| spelling::rules(&name, &pattern, action));
                    mapped.push(rules.collect::<Result<Vec<_>, _>>().map_err(de::Error::custom)?.concat());
                }
            }
        }
        // Among the lists the strictest match wins, in whatever order they were written.
        listed.sort_by_key(|rule| rule.action as u8);
        let sets = guards(&mapped).chain([mapped.concat(), listed]);
        Ok(Self(sets.filter(|rules| !rules.is_empty()).map(RuleSet).collect()))
    }
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RuleSet>, D::Error> {
    Sets::deserialize(deserializer).map(|sets| sets.0)
}
