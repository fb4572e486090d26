//! What a model's name and its host's address imply, so that a model newer than the catalog is still spoken to rightly.

use std::sync::LazyLock;

use reqwest::Url;
use serde::Deserialize;

use super::Quirk;
use crate::{Protocol, Thinking};

#[derive(Deserialize)]
struct Rules {
    families: Vec<Family>,
    hosts: Vec<Host>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Family {
    pub name: String,
    /// In lower case, with `-` for `.`. One that ends in `-$` matches only at the end of a name.
    prefixes: Vec<String>,
    /// What its maker's own API speaks.
    #[serde(default)]
    pub protocol: Protocol,
    /// The provider that is its maker.
    pub maker: Option<String>,
    /// Absent if its members differ.
    pub thinking: Option<Thinking>,
    /// How long a prompt stays cached after its last use, where the maker promises that.
    pub cache_minutes: Option<u64>,
    #[serde(default)]
    pub quirks: Vec<Quirk>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Host {
    providers: Vec<String>,
    domains: Vec<String>,
    quirks: Vec<Quirk>,
}

static RULES: LazyLock<Rules> =
    LazyLock::new(|| serde_json::from_str(include_str!("quirks.json")).expect("the quirks are valid"));

impl Family {
    pub fn all() -> &'static [Self] {
        &RULES.families
    }

    /// By a family's own name, or by that of one of its models.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|family| family.name.eq_ignore_ascii_case(name)).or_else(|| Self::of(name))
    }

    /// Hosts put a region or a maker before a model's name, as in `us.anthropic.claude-opus-5` and `zai-glm-5-3`.
    /// So the first word that starts a family's prefix decides.
    pub fn of(model: &str) -> Option<&'static Self> {
        let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
        // On Bedrock, `deepseek.v3` is `deepseek-v3`. The last dash lets a prefix such as `o3-` match a whole name.
        let name = name.replace(['.', '_', ':'], "-") + "-$";
        let later_words = name.match_indices('-').map(|(at, _)| &name[at + 1..]);
        std::iter::once(name.as_str()).chain(later_words).find_map(|rest| {
            Self::all().iter().find(|family| family.prefixes.iter().any(|prefix| rest.starts_with(prefix)))
        })
    }
}

/// Those of a built-in provider, or of any provider at its address.
pub(crate) fn host_quirks(provider: &str, base: Option<&Url>) -> impl Iterator<Item = Quirk> {
    let address = base.and_then(Url::host_str).unwrap_or_default();
    let is_under = move |domain: &String| {
        address.strip_suffix(domain.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_meant =
        move |host: &&Host| host.providers.iter().any(|id| id == provider) || host.domains.iter().any(is_under);
    RULES.hosts.iter().filter(is_meant).flat_map(|host| host.quirks.iter().copied())
}
