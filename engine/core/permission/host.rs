//! Which hosts a sandboxed command may connect to.

use core::net::{IpAddr, Ipv6Addr};
use std::fmt;

use serde::Deserialize;
use serde_json::json;

use super::{Approval, Grant, GrantScope, Mode, Permission, Policy, Rule};
use crate::tool::Preview;

const NAME_BYTES_MAX: usize = 253;

/// Where a command wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// In lower case. An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
}

/// `HOST` or `*.DOMAIN`, with or without `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern {
    host: String,
    has_wildcard: bool,
    port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRuling {
    Allow,
    Ask,
    Refuse,
}

/// `None` if it is no host, with or without a port.
fn split_authority(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|&port| port > 0)?)),
        None => (text, None),
    };
    if let Some(address) = host.strip_prefix('[') {
        return Some((format!("[{}]", address.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?), port));
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (host.len() <= NAME_BYTES_MAX && host.split('.').all(is_label)).then(|| (host.to_ascii_lowercase(), port))
}

impl Destination {
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        split_authority(authority).map(|(host, port)| Self { host, port: port.unwrap_or(default_port) })
    }

    /// `None` for a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.address().is_some_and(|address| address.is_loopback())
    }

    /// `line` is the command that is running.
    pub fn approval(&self, line: &str) -> Approval {
        let preview = Preview::Arguments { arguments: json!({ "host": self.to_string(), "command": line }) };
        let always = vec![Rule::allow(Permission::Network, self.to_string())];
        Approval {
            grants: vec![Grant { scope: GrantScope::ExactAction, rules: always.clone() }],
            always,
            note: Some(format!(
                "A sandboxed command wants to connect to {self}, which exec.allow_hosts does not list."
            )),
            ..Approval::new(Permission::Network.name(), Permission::Network, vec![self.to_string()], preview)
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let below = text.trim().strip_prefix("*.");
        let (host, port) = split_authority(below.unwrap_or(text.trim()))
            .ok_or_else(|| format!("{text:?} is no host; write pypi.org, *.crates.io or localhost:5432"))?;
        Ok(Self { host, has_wildcard: below.is_some(), port })
    }
}

impl HostPattern {
    pub fn is_loopback(&self) -> bool {
        Destination { host: self.host.clone(), port: 0 }.is_loopback()
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        let start = destination.host.strip_suffix(&self.host);
        start.is_some_and(|start| if self.has_wildcard { start.ends_with('.') } else { start.is_empty() })
            && self.port.is_none_or(|port| port == destination.port)
    }
}

impl Policy {
    /// Those of config, and those that a person has allowed. No other rule or mode opens the network.
    pub fn allowed_hosts(&self) -> impl Iterator<Item = HostPattern> {
        let granted = self.lineage().flat_map(|rights| &rights.grants).chain(self.always.iter());
        let granted = granted.filter(|rule| self.project.asks_for_hosts && rule.permission == Permission::Network);
        let granted = granted.filter_map(|rule| HostPattern::try_from(rule.pattern.clone()).ok());
        self.project.allow_hosts.iter().cloned().chain(granted)
    }

    pub fn on_host(&self, destination: &Destination) -> HostRuling {
        if self.allowed_hosts().any(|pattern| pattern.matches(destination)) {
            return HostRuling::Allow;
        }
        let never_asks = self.rights.skip_asks || self.rights.mode == Mode::Allow;
        if never_asks || !self.project.asks_for_hosts { HostRuling::Refuse } else { HostRuling::Ask }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels_and_its_port() {
        for (pattern, authority, expected) in [
            ("PyPI.org", "pypi.ORG.:8080", true),
            ("pypi.org", "evilpypi.org", false),
            ("pypi.org", "a.pypi.org", false),
            ("pypi.org:443", "pypi.org", false),
            ("*.crates.io", "static.crates.io", true),
            ("*.crates.io", "crates.io", false),
            ("*.crates.io", "notcrates.io", false),
            ("[0::1]:80", "[::1]", true),
        ] {
            let destination = Destination::parse(authority, 80).unwrap();
            let pattern = HostPattern::try_from(pattern.to_owned()).unwrap();
            assert_eq!(pattern.matches(&destination), expected, "{pattern:?} on {destination}");
        }
        for text in ["", "*", "https://pypi.org", "pypi.org/simple", "a:0", "a:70000", "user@a", "a..b", "::1"] {
            assert!(HostPattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
