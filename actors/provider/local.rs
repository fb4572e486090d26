//! Model servers that the user runs: where one listens, and with what context it runs a model.

use std::sync::Arc;

use futures::future::join_all;
use tidecode_core::session::{Failure, FailureKind};
use tidecode_provider::{
    AGENT_CONTEXT, Endpoint, ListError, Model, ModelInfo, OllamaModel, Provider, ProviderKind, Quirk, WORKABLE_CONTEXT,
    describe_ollama, load_on_demand, setup_failure,
};

use super::{ModelUser, Providers};

/// The context that Ollama could load a model with. Locked while that is found out.
pub(super) type LearntContext = Arc<tokio::sync::Mutex<Option<u64>>>;

impl Providers {
    /// The provider's endpoint. Of several addresses, at the first that lists models, or else that answers at all.
    pub(super) async fn locate(&self, provider: Provider<'_>) -> Result<Endpoint, Failure> {
        let endpoint = self.endpoint(provider).await?;
        let bases = if provider.kind().is_discovered() { provider.bases()? } else { Vec::new() };
        if bases.len() < 2 {
            return Ok(endpoint);
        }
        let probes = bases.into_iter().map(async |base| {
            let candidate = Endpoint { base, ..endpoint.clone() };
            let rank = match self.list(provider.kind(), &candidate).await {
                Ok(_) => 0,
                Err(error) => 1 + u8::from(error.absent),
            };
            (rank, candidate)
        });
        let best = join_all(probes).await.into_iter().min_by_key(|(rank, _)| *rank);
        Ok(best.map_or(endpoint, |(_, found)| found))
    }

    /// The model as its server runs it, which may take loading it.
    pub(super) async fn served_model(
        &self,
        caller: ModelUser<'_>,
        provider: Provider<'_>,
        mut facts: ModelInfo,
        endpoint: Endpoint,
    ) -> Result<Model, Failure> {
        let name = facts.id.clone();
        let announce = || (caller.report)(format!("loading {}/{name}", provider.id));
        let configured = provider.facts(&name, &[]).context;
        if provider.kind() != ProviderKind::Ollama {
            if facts.context.is_none() {
                load_on_demand(provider.kind(), &endpoint, &mut facts, &announce).await;
            }
            let is_reported = configured.is_none() && facts.context.is_some();
            let mut model = provider.model(facts, endpoint);
            if is_reported {
                let advice = how_to_enlarge(provider.kind(), &model);
                warn_of_small_context(&mut model, &advice);
            }
            return Ok(model);
        }
        let described = describe_ollama(&endpoint, &name).await.map_err(|error| not_running(provider, &error.cause))?;
        let context = match configured {
            None if described.must_load() => self.learn_context(&endpoint, &name, &described, &announce).await?,
            _ => described.planned_context(configured),
        };
        let mut model = provider.model(ModelInfo { context: Some(context), tools: described.tools, ..facts }, endpoint);
        model.thinking.efforts = described.efforts;
        if !described.takes_images {
            model.quirks.insert(Quirk::TextOnly);
        }
        if described.trained == Some(context) {
            warn_of_small_context(&mut model, "It was trained for no more, so choose another model");
        } else if configured.is_none() {
            let advice = how_to_enlarge(provider.kind(), &model);
            warn_of_small_context(&mut model, &advice);
        }
        Ok(model)
    }

    /// Ollama unloads a model after minutes. Remembering its context spares loading it twice for each later turn.
    async fn learn_context(
        &self,
        endpoint: &Endpoint,
        name: &str,
        described: &OllamaModel,
        announce: &dyn Fn(),
    ) -> Result<u64, Failure> {
        let learnt = self.0.contexts.get(endpoint, name.to_owned(), Arc::default);
        let mut learnt = learnt.lock().await;
        if let Some(context) = *learnt {
            return Ok(context.min(described.trained.unwrap_or(u64::MAX)));
        }
        announce();
        let context = described.load(endpoint).await.map_err(|error| not_loaded(endpoint, name, &error))?;
        *learnt = Some(context);
        Ok(context)
    }
}

pub(super) fn not_running(provider: Provider, cause: &str) -> Failure {
    let id = provider.id;
    let addresses: Vec<_> = provider.bases().unwrap_or_default().iter().map(Endpoint::shown).collect();
    let place = match provider.configured_base() {
        Some(_) => format!("provider.{id}.options.baseURL"),
        None => format!("TIDECODE_{}_HOST", id.to_uppercase()),
    };
    let message =
        format!("{id} is not running at {}: {cause}. Start it, or say where it is in {place}", addresses.join(" or "));
    Failure::new(FailureKind::Transient, message)
}

fn not_loaded(endpoint: &Endpoint, name: &str, error: &ListError) -> Failure {
    let id = &endpoint.provider;
    let cause = &error.cause;
    match error.status {
        Some(404) => setup_failure(format!(
            "{id} has no model `{name}`. Get it with `ollama pull {name}`, or choose one of `tidecode models {id}`"
        )),
        _ if error.is_refusal => Failure::new(FailureKind::Auth, format!("{id}: {cause}. {}", endpoint.key_advice)),
        _ => Failure::new(
            FailureKind::Transient,
            format!("{id} cannot load {name}: {cause}. Check its log, free some memory, or choose a smaller model"),
        ),
    }
}

fn how_to_enlarge(kind: ProviderKind, model: &Model) -> String {
    let name = &model.key.model;
    match kind {
        ProviderKind::LmStudio => format!("Load it with `lms load {name} --context-length {AGENT_CONTEXT}`"),
        ProviderKind::LlamaCpp => format!("Start the server with `--ctx-size {AGENT_CONTEXT}`"),
        ProviderKind::Vllm => format!("Start the server with `--max-model-len {AGENT_CONTEXT}`"),
        ProviderKind::Ollama | ProviderKind::Launched | ProviderKind::Remote => {
            format!("If memory allows, set provider.{}.models.{name}.limit.context in the config", model.key.provider)
        }
    }
}

fn warn_of_small_context(model: &mut Model, advice: &str) {
    if model.context >= WORKABLE_CONTEXT {
        return;
    }
    let warning = format!(
        "{} has a context of only {} tokens, so the conversation will often be cut down to a summary. {advice}",
        model.key, model.context
    );
    model.warning = Some(match model.warning.take() {
        Some(earlier) => format!("{earlier}. {warning}"),
        None => warning,
    });
}
