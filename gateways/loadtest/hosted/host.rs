//! A server with its database, its models and two users.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::user::TestUser;
use super::{Setup, Size};
use crate::model::{PROVIDER, Reply, ScriptedModel};
use crate::postgres::USERS;
use crate::workload::Rig;
use crate::{Postgres, ProcessTree, TestServer};

/// The provider of [`Host::bulk_model`].
pub const BULK_PROVIDER: &str = "bulk";

#[derive(Clone, Copy, PartialEq)]
pub enum DatabaseKind {
    Sqlite,
    /// Under the self_host profile.
    Postgres,
}

/// The fields are dropped in this order, so that nothing outlives what it uses.
pub struct HostedServer {
    pub server: TestServer,
    postgres: Option<Postgres>,
    /// Takes the large requests, which would hold up the one thread of the rig's model.
    pub bulk_model: ScriptedModel,
    pub rig: Rig,
    pub size: Size,
}

impl HostedServer {
    pub async fn start(setup: Setup<'_>, env: &[(&str, &str)]) -> Result<Self> {
        let mut rig = Rig::new()?;
        let bulk_model = ScriptedModel::unrecorded(|_| Reply::empty())?;
        let mut config = rig.config(setup.protocol);
        config["provider"][BULK_PROVIDER] = bulk_model.provider(setup.protocol);
        config["enabled_providers"] = json!([PROVIDER, BULK_PROVIDER]);
        // Without a small model, a session's summaries go to its own provider.
        config.as_object_mut().context("the config is no object")?.shift_remove("small_model");
        if setup.size == Size::Small {
            config["provider"][PROVIDER]["options"]["retryDelayMs"] = 50.into();
        }
        rig.scratch.configure(&config)?;
        rig.scratch.env.extend(env.iter().map(|(name, value)| ((*name).into(), value.into())));

        let postgres = match setup.database {
            DatabaseKind::Sqlite => None,
            DatabaseKind::Postgres => Some(Postgres::start()?),
        };
        let server = match &postgres {
            None => TestServer::tidecode(setup.binary, &rig.scratch).await?,
            Some(postgres) => {
                postgres.adopt(&mut rig.scratch)?;
                TestServer::node(setup.binary, &rig.scratch, postgres).await?
            }
        };
        Ok(Self { server, postgres, bulk_model, rig, size: setup.size })
    }

    /// Works in the project.
    pub fn ordinary(&self) -> Result<TestUser> {
        TestUser::new(self.server.requests()?, self.rig.scratch.project.clone())
    }

    /// Works in a directory beside the project. Under self_host it is another user.
    pub fn neighbour(&self) -> Result<TestUser> {
        let token = self.postgres.as_ref().map(|postgres| &postgres.tokens[1]).or(self.server.token.as_ref());
        let directory = self.rig.scratch.project.with_file_name(USERS[1]);
        TestUser::new(self.server.requests_as(token.cloned())?, directory)
    }

    /// Of the server, its commands and PostgreSQL. It is read on another thread, since turns are timed on this one.
    pub async fn cpu(&self) -> Result<Duration> {
        let trees = [Some(self.server.child.tree), self.postgres.as_ref().map(Postgres::tree)];
        let read = move || trees.into_iter().flatten().map(ProcessTree::cpu).sum::<Option<Duration>>();
        tokio::task::spawn_blocking(read).await?.context("cannot read the server's CPU time in /proc")
    }
}
