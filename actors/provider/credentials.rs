//! The ways to a provider that need no key: a sign-in, or a cloud's own credentials.

use tidecode_core::session::Failure;
use tidecode_provider::sign_in::{chatgpt, sign_in_name};
use tidecode_provider::{KeyError, Model, Platform, Provider};

use super::Providers;

impl Providers {
    /// Whether a sign-in pays for its requests. Never waits for the keychain.
    pub(super) async fn is_signed_in(&self, provider: Provider<'_>) -> bool {
        chatgpt::serves(&provider) && provider.configured_credential().is_none() && self.has_sign_in(provider).await
    }

    /// A key store that cannot be read is reported when the key is looked for.
    async fn has_sign_in(&self, provider: Provider<'_>) -> bool {
        self.keys(|keys| keys.names()).await.is_ok_and(|names| names.contains(&sign_in_name(provider.id)))
    }

    /// A sign-in comes before a stored key, so a newer key has to end it.
    pub(super) async fn end_sign_in(&self, provider: Provider<'_>) -> Result<(), KeyError> {
        if self.has_sign_in(provider).await {
            self.tokens().remove(&sign_in_name(provider.id)).await?;
        }
        Ok(())
    }

    /// Settles what depends on the way in. Only this looks at a cloud's files, and only for the chosen model.
    pub(super) async fn with_access(&self, provider: Provider<'_>, mut model: Model) -> Result<Model, Failure> {
        // A plan is not billed by the token.
        if model.endpoint.platform == Platform::ChatGptPlan {
            model.price = None;
        }
        self.0.clouds.route(provider, model).await
    }
}
