//! `tidecode provider login` and `logout`. They use this machine's key store, so no token passes through a server.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use serde_json::json;
use tidecode_api::setup::ProviderList;
use tidecode_config::{Paths, SelfHost};
use tidecode_core::key::KeyPlace;
use tidecode_provider::sign_in::chatgpt::{self, ChatGptSignIn};
use tidecode_provider::sign_in::openrouter::{self, OpenRouterSignIn};
use tidecode_provider::sign_in::{sign_in_name, unguessable};
use tidecode_provider::{KeyStore, TokenStore};

use super::browser::LoopbackCallback;
use super::output::{OutputArgs, notify};
use super::{BadUsage, Global, connect};

#[derive(Args)]
pub struct SignInArgs {
    /// A provider that has a sign-in; the others take a key, or their cloud's own login
    #[arg(value_enum)]
    provider: SignInProvider,
}

#[derive(Clone, Copy, ValueEnum)]
enum SignInProvider {
    /// A ChatGPT plan
    Openai,
    /// An OpenRouter account, which issues a key
    Openrouter,
}

impl SignInArgs {
    fn id(&self) -> &'static str {
        match self.provider {
            SignInProvider::Openai => chatgpt::PROVIDER,
            SignInProvider::Openrouter => openrouter::PROVIDER,
        }
    }

    pub async fn login(self, global: &Global, output: OutputArgs) -> Result<ExitCode> {
        let id = self.id();
        let (paths, keys) = own_keys(global)?;
        let signed_in = match self.provider {
            SignInProvider::Openai => sign_in_to_chatgpt(&paths, &TokenStore::new(keys)).await,
            SignInProvider::Openrouter => sign_in_to_openrouter(&paths, &keys).await.map(|place| (place, None)),
        };
        let (place, account) = signed_in.map_err(|error| {
            anyhow!("{error:#}. Nothing stored has changed; to try again, run `tidecode provider login {id}`")
        })?;
        let caveat = caveat(global, id, self.provider).await.unwrap_or_default();
        tidecode_actors::provider::forget_failures(&paths.data, id);
        output.print(&json!({"kind": id, "account": account, "stored_in": place}), || {
            let account = account.as_ref().map(|account| format!(" as {account}")).unwrap_or_default();
            format!("Signed in to {id}{account}. The sign-in is kept in {place}.{caveat}")
        })
    }

    pub async fn logout(self, global: &Global, output: OutputArgs) -> Result<ExitCode> {
        let id = self.id();
        let (paths, keys) = own_keys(global)?;
        let (removed, left) = match self.provider {
            SignInProvider::Openai => {
                let store = TokenStore::new(keys);
                // One that cannot be read can still be removed.
                let tokens = store.get(&sign_in_name(id)).await.ok().flatten();
                let removed = store.remove(&sign_in_name(id)).await?;
                let is_revoked = match &tokens {
                    Some(tokens) => chatgpt::revoke(tokens).await,
                    None => false,
                };
                let left = " OpenAI did not confirm its end: disconnect tidecode in ChatGPT's settings.";
                (removed, if is_revoked || !removed { "" } else { left })
            }
            SignInProvider::Openrouter if has_key_set_by_hand(&paths, &keys)? => {
                (false, " Its key is not from a sign-in: to remove it, run `tidecode provider remove-key openrouter`.")
            }
            SignInProvider::Openrouter => {
                let removed = keys.remove(&openrouter_key())?;
                let left = " The key stays valid until you delete it in OpenRouter's settings.";
                (removed, if removed { left } else { "" })
            }
        };
        output.print(&json!({"kind": id, "removed": removed}), || match removed {
            true => format!("Signed out of {id}.{left}"),
            false => format!("You were not signed in to {id}.{left}"),
        })
    }
}

/// A sign-in is one person's, so it is never stored for a server that others may use.
fn own_keys(global: &Global) -> Result<(Paths, Arc<KeyStore>)> {
    if global.is_attached() || SelfHost::is_selected()? {
        return Err(BadUsage::error(
            "a sign-in is for your own machine, where servers of yours use it too: run this without --attach, \
             --server, TIDECODE_SERVER_URL or the self_host profile. A shared server takes a key, from \
             `tidecode provider set-key`",
        ));
    }
    global.refuse_attaching("a sign-in is stored on this machine")?;
    let paths = Paths::from_env()?;
    paths.create_data()?;
    let keys = Arc::new(KeyStore::new(&paths.data, None));
    Ok((paths, keys))
}

async fn sign_in_to_chatgpt(paths: &Paths, store: &TokenStore) -> Result<(KeyPlace, Option<String>)> {
    let name = sign_in_name(chatgpt::PROVIDER);
    // One that cannot be read is replaced.
    let earlier = store.get(&name).await.ok().flatten();
    let host = chatgpt::host_id(&paths.data).with_context(|| format!("cannot write in {}", paths.data.display()))?;
    let callback = LoopbackCallback::bind(chatgpt::CALLBACK_PORT, chatgpt::CALLBACK_PATH).await?;
    let sign_in = ChatGptSignIn::start(callback.redirect_uri(), &host, earlier.as_ref())?;
    let finished = async {
        let granted = callback.authorize(&sign_in.page, Some(&sign_in.state)).await?;
        anyhow::Ok(sign_in.finish(&granted.code, granted.parameters.get("client_id").map(String::as_str)).await?)
    };
    match finished.await {
        Ok((tokens, account)) => Ok((store.set(&name, tokens).await?, account)),
        Err(error) if earlier.is_some() => {
            bail!("{error:#}. For another account than the last, first run `tidecode provider logout openai`")
        }
        Err(error) => Err(error),
    }
}

async fn sign_in_to_openrouter(paths: &Paths, keys: &KeyStore) -> Result<KeyPlace> {
    // One that cannot be read may be such a key too.
    if has_key_set_by_hand(paths, keys).unwrap_or(true) {
        notify("signing in replaces the key that is stored for openrouter. To keep that key, press Ctrl-C");
    }
    let callback = LoopbackCallback::bind(0, &format!("/{}", unguessable())).await?;
    let sign_in = OpenRouterSignIn::start(callback.redirect_uri())?;
    let granted = callback.authorize(&sign_in.page, None).await?;
    let key = sign_in.finish(&granted.code).await?;
    let place = keys.set(&openrouter_key(), &key)?;
    if let Err(error) = openrouter::note_issued(&paths.data, &key) {
        notify(&format!("cannot write in {}: {error}. `logout` will leave this key", paths.data.display()));
    }
    Ok(place)
}

fn has_key_set_by_hand(paths: &Paths, keys: &KeyStore) -> Result<bool> {
    Ok(keys.get(&openrouter_key())?.is_some_and(|key| !openrouter::was_issued(&paths.data, &key)))
}

fn openrouter_key() -> String {
    format!("provider/{}", openrouter::PROVIDER)
}

/// What in the config keeps the sign-in from being used.
async fn caveat(global: &Global, id: &str, provider: SignInProvider) -> Option<&'static str> {
    let list: ProviderList = connect(global).await.ok()?.get("/setup/providers").await.ok()?;
    let row = list.providers.into_iter().find(|row| row.kind == id)?;
    match (row.credential_source.as_deref(), provider) {
        _ if !row.enabled => Some(" The config disables this provider, so it is not used yet."),
        (Some("config"), _) => Some(" The apiKey in the config still comes first."),
        (Some("sign-in"), _) | (_, SignInProvider::Openrouter) => None,
        (_, SignInProvider::Openai) => Some(" It is not used while the config gives openai another baseURL."),
    }
}
