//! What the config, the catalog and a provider's own list say of its models, put together.

use std::collections::{BTreeSet, HashMap, HashSet};

use tidecode_config::ModelConfig;
use tidecode_core::model::Effort;

use super::Provider;
use crate::catalog::{Family, ModelTable, host_quirks};
use crate::{Cloud, ModelInfo, Price, Protocol, ProviderKind, Quirk, Thinking};

impl<'a> Provider<'a> {
    /// The known model that another program means by `name`: its id, or a family such as `sonnet`.
    /// Of a family it is the `current` model, or else the newest.
    pub fn model_called(&self, name: &str, current: &str) -> Option<String> {
        let family = format!("claude-{}-", name.to_ascii_lowercase());
        if current.contains(&family) {
            return Some(current.to_owned());
        }
        // What stands before the name may be a region, and words after its version mark a variant.
        let region = current.split_once("claude-").map(|(region, _)| region);
        let rank = |id: &String| {
            let (start, version) = id.split_once(&family).unwrap_or_default();
            let is_plain = !version.contains(|c: char| c.is_ascii_alphabetic() && c != 'v');
            (region == Some(start), is_plain, version.to_owned())
        };
        let ids = self.models(&[]).into_iter().map(|facts| facts.id);
        ids.filter(|id| id == name || id.contains(&family)).max_by_key(rank)
    }

    /// Config first, then the catalog, then what the provider `listed`.
    pub fn facts(&self, model: &str, listed: &[ModelInfo]) -> ModelInfo {
        self.facts_with(model, self.table().get(model).as_ref(), listed)
    }

    /// Every model that any source names: those of the config first, then the default.
    pub fn models(&self, listed: &[ModelInfo]) -> Vec<ModelInfo> {
        let table = self.table().all();
        let by_id: HashMap<&str, &ModelInfo> = table.iter().map(|facts| (facts.id.as_str(), facts)).collect();
        let configured = self.config.into_iter().flat_map(|config| config.models.keys()).map(String::as_str);
        let known = table.iter().chain(self.corrections()).chain(listed).map(|facts| facts.id.as_str());
        let mut seen = HashSet::new();
        let ids = configured.chain(self.default_model()).chain(known).filter(|id| seen.insert(*id));
        let facts = |id| match by_id.get(id) {
            None if self.default_model() == Some(id) || self.model_config(id).is_some() => self.facts(id, listed),
            in_table => self.facts_with(id, in_table.copied(), listed),
        };
        ids.map(facts).collect()
    }

    fn facts_with(&self, model: &str, in_table: Option<&ModelInfo>, listed: &[ModelInfo]) -> ModelInfo {
        let own = self.model_config(model).cloned().unwrap_or_default();
        let configured = ModelInfo {
            id: model.to_owned(),
            name: own.name,
            context: own.limit.context.filter(|&tokens| tokens > 0),
            output: own.limit.output.filter(|&tokens| tokens > 0),
            price: own.cost.map(|cost| Price {
                input: cost.input,
                output: cost.output,
                cache_read: cost.cache_read,
                cache_write: cost.cache_write,
                above: None,
            }),
            ..ModelInfo::default()
        };
        let deployed = own.family.and_then(|name| self.deployed(&name));
        let known = match &deployed {
            Some(deployed) => configured.or(Some(deployed)),
            None => configured.or(self.correction(model)).or(in_table),
        };
        known.or(self.among(model, listed))
    }

    /// The model that config says a deployment is. Of a model that only its maker's table has, the limits alone count.
    fn deployed(&self, name: &str) -> Option<ModelInfo> {
        if let Some(own) = self.table().get(name) {
            let corrected = self.correction(name).cloned().unwrap_or_default().or(Some(&own));
            return Some(ModelInfo { name: None, ..corrected });
        }
        // A local server loads a model with a context of its own choice.
        let maker = Family::of(name)?.maker.as_deref().filter(|_| self.kind() == ProviderKind::Remote)?;
        let ModelInfo { context, output, .. } = ModelTable::of(maker).get(name)?;
        Some(ModelInfo { context, output, ..ModelInfo::default() })
    }

    /// A cloud has its models under any id.
    fn table(&self) -> ModelTable<'a> {
        match self.cloud() {
            Some(cloud) => ModelTable::of(cloud.id()),
            None => ModelTable::of(self.id),
        }
    }

    fn corrections(&self) -> &'static [ModelInfo] {
        self.builtin.map_or(&[], |builtin| &builtin.models)
    }

    fn correction(&self, model: &str) -> Option<&'static ModelInfo> {
        self.corrections().iter().find(|facts| facts.id == model)
    }

    fn model_config(&self, model: &str) -> Option<&'a ModelConfig> {
        self.config?.models.get(model)
    }

    fn family(&self, model: &str) -> Option<&'static Family> {
        let named = self.model_config(model).and_then(|own| Family::named(own.family.as_deref()?));
        named.or_else(|| Family::of(model))
    }

    pub(super) fn cache_lifetime_ms(&self, model: &str) -> Option<u64> {
        let configured = self.options().and_then(|options| options.cache_lifetime_ms);
        let lifetime = configured.or_else(|| Some(self.family(model)?.cache_minutes? * 60_000));
        lifetime.filter(|&ms| ms > 0).map(|ms| ms.min(u32::MAX.into()))
    }

    /// Those of the model, its family and its host. Config has the last word.
    pub(super) fn quirks(&self, facts: &ModelInfo) -> BTreeSet<Quirk> {
        let mut quirks = facts.quirks.clone();
        quirks.extend(self.family(&facts.id).into_iter().flat_map(|family| &family.quirks));
        // At its usual address, a built-in provider is known by its id.
        let has_own_base = self.builtin.is_none() || self.configured_base().is_some();
        let base = has_own_base.then(|| self.base().ok()).flatten();
        quirks.extend(host_quirks(self.id, base.as_ref()));
        for (name, &is_on) in self.config.into_iter().flat_map(|config| &config.quirks) {
            match Quirk::named(name) {
                Some(quirk) if is_on => quirks.insert(quirk),
                Some(quirk) => quirks.remove(&quirk),
                None => false,
            };
        }
        quirks
    }

    /// For lists. A turn goes by the protocol of its endpoint.
    pub fn thinking(&self, facts: &ModelInfo) -> Thinking {
        self.thinking_in(facts.protocol.unwrap_or(self.protocol()), facts)
    }

    pub(crate) fn thinking_in(&self, protocol: Protocol, facts: &ModelInfo) -> Thinking {
        let family = self.family(&facts.id);
        let of_family = family.and_then(|family| family.thinking.as_ref());
        let quirks = self.quirks(facts);
        let mut thinking = of_family.cloned().unwrap_or_default();
        if let Some(efforts) = &facts.efforts {
            thinking.efforts.clone_from(efforts);
        }
        if self.cloud() == Some(Cloud::Azure)
            && thinking.efforts.first().is_some_and(|&lowest| lowest != Effort::None)
            && self.is_reasoning_optional_at_openai(&facts.id)
        {
            thinking.efforts.insert(0, Effort::None);
        }
        thinking.budget |= quirks.contains(&Quirk::ThinkingBudget);

        let has_switch = Quirk::SWITCHES.iter().any(|switch| quirks.contains(switch));
        let table_protocol = facts.protocol.or(self.builtin.map(|builtin| builtin.protocol));
        let is_in_table = facts.efforts.is_some() && table_protocol == Some(protocol);
        // In Chat Completions each host has its own way to ask, and some refuse the usual one.
        let family_says_how = match protocol {
            Protocol::Chat => has_switch,
            _ => family.is_some_and(|family| family.protocol == protocol),
        };
        thinking.is_known = !thinking.efforts.is_empty() && (is_in_table || (of_family.is_some() && family_says_how));
        // A model that can go without reasoning may do so unless it is given a level.
        let needs_level = match protocol {
            Protocol::Chat => !has_switch,
            Protocol::Responses => true,
            _ => protocol == Protocol::Messages && thinking.budget,
        };
        if needs_level && (thinking.efforts.contains(&Effort::None) || thinking.budget) {
            thinking.default = thinking.default.or(Some(Effort::Medium));
        }
        thinking
    }

    /// Azure's table leaves `none` out for most GPT models, though some of them do not reason unless asked to.
    fn is_reasoning_optional_at_openai(&self, model: &str) -> bool {
        let name = self.model_config(model).and_then(|own| own.family.as_deref()).unwrap_or(model);
        let efforts = ModelTable::of("openai").get(name).and_then(|facts| facts.efforts);
        efforts.is_some_and(|efforts| efforts.contains(&Effort::None))
    }

    /// A warning about a family or a quirk that config names, and the catalog does not have.
    pub(super) fn unknown_name(&self, model: &str) -> Option<String> {
        let id = self.id;
        let family = self.model_config(model).and_then(|own| own.family.as_deref());
        let is_unknown = |name: &&str| Family::named(name).is_none() && self.table().get(name).is_none();
        if let Some(name) = family.filter(is_unknown) {
            let names: Vec<_> = Family::all().iter().map(|family| family.name.as_str()).collect();
            return Some(format!(
                "provider.{id}.models.{model}.family is ignored: `{name}` is neither a known model nor one of {}",
                names.join(", ")
            ));
        }
        let name = self.config?.quirks.keys().find(|name| Quirk::named(name).is_none())?;
        Some(format!("provider.{id}.quirks.{name} is ignored: there is no such quirk. docs/models.md lists them"))
    }
}
