//! The calls on a project's trust, and on its saved rules.

use serde::de::IgnoredAny;
use tidecode_api::trust::Trust;
use tidecode_core::permission::Rule;

use crate::{Client, Error};

impl Client {
    /// `assume` answers as for a run that trusts the project.
    pub async fn trust(&self, assume: bool) -> Result<Trust, Error> {
        self.get(&format!("/project/trust?assume={assume}")).await
    }

    /// Trusts the config that `shown` describes, and fails if that has changed.
    pub async fn accept_trust(&self, shown: &Trust) -> Result<(), Error> {
        let body = serde_json::json!({ "trusted": true, "fingerprint": shown.fingerprint });
        self.put("/project/trust", &body).await.map(|IgnoredAny| ())
    }

    pub async fn saved_rules(&self) -> Result<Vec<Rule>, Error> {
        self.get("/permission/saved").await
    }

    /// Gives those that are left.
    pub async fn remove_saved_rule(&self, rule: &Rule) -> Result<Vec<Rule>, Error> {
        self.post("/permission/saved/remove", rule).await
    }

    pub async fn set_trust(&self, trusted: bool) -> Result<(), Error> {
        self.put("/project/trust", &serde_json::json!({ "trusted": trusted })).await.map(|IgnoredAny| ())
    }
}
