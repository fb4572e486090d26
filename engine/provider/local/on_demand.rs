//! Servers that load a model at its first request, and know its context only then: LM Studio, and llama.cpp's router.

use serde_json::json;

use super::LOAD_TIMEOUT;
use crate::listing::{ModelLister, items, llama_cpp_props, tokens};
use crate::{Endpoint, ModelInfo, ProviderKind};

/// Has the server load the model with the user's own settings, and fills in what it then says.
/// A failure changes nothing: the turn's request will meet it again, and report it.
pub async fn load_on_demand(kind: ProviderKind, endpoint: &Endpoint, facts: &mut ModelInfo, announce: &dyn Fn()) {
    let server = ModelLister { endpoint, timeout: LOAD_TIMEOUT };
    if kind == ProviderKind::LmStudio {
        facts.context = lm_studio_context(&server, &facts.id, announce).await;
    } else if kind == ProviderKind::LlamaCpp {
        let mut url = endpoint.beside("props");
        url.query_pairs_mut().append_pair("model", &facts.id);
        llama_cpp_props(&server.get(url).await.unwrap_or_default(), facts);
    }
}

async fn lm_studio_context(server: &ModelLister<'_>, name: &str, announce: &dyn Fn()) -> Option<u64> {
    let entry = async || {
        let list = server.get_beside("api/v0/models").await.ok()?;
        items(&list["data"]).find(|entry| entry["id"] == name).cloned()
    };
    let mut model = entry().await?;
    if model["state"] != "loaded" {
        announce();
        // Unlike the route for loading, a request keeps the user's rules on when to unload the model again.
        let request = json!({"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1});
        server.post(server.endpoint.url("chat/completions"), &request).await.ok()?;
        model = entry().await?;
    }
    tokens(&[&model["loaded_context_length"]])
}
