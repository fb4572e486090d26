//! The app's reads and writes as calls of the HTTP API.

use std::path::PathBuf;

use futures::future::join_all;
use futures::try_join;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tidecode_api::setup::{KeyStored, ModelList, ProviderList, Role, RoleList, RoleRow};
use tidecode_client::{Client, Error, ListFilter, escape};
use tidecode_core::session::{Reference, SessionId, Summary};

use crate::app::facts::{Catalog, DefaultModel, ProjectInfo};
use crate::app::prompt::as_typed;
use crate::app::{Read, UiMessage, Write};

/// Older sessions are found by searching.
const SESSIONS_MAX: usize = 200;
const FOUND_MAX: usize = 50;
const PREVIEW_MESSAGES: usize = 8;

#[derive(Deserialize)]
struct ServerPaths {
    directory: PathBuf,
}

/// Only reads that the user asked for report a failure. For the others, the screen just lacks their data.
pub async fn read(client: &Client, read: Read) -> Option<UiMessage> {
    let is_wanted = matches!(
        read,
        Read::Project
            | Read::Catalog
            | Read::Diffs(_)
            | Read::Search(_)
            | Read::Printed(..)
            | Read::Context(_)
            | Read::SavedRules
    );
    try_read(client, read).await.map_or_else(|error| is_wanted.then(|| UiMessage::Failed(error.to_string())), Some)
}

async fn try_read(client: &Client, read: Read) -> Result<UiMessage, Error> {
    Ok(match read {
        Read::Project => project(client).await?,
        Read::Commands => UiMessage::Commands(client.get("/command").await?),
        Read::Sessions { everywhere } => UiMessage::Sessions(sessions(client, everywhere).await?),
        Read::Search(text) => {
            let hits = client.get(&format!("/session/search?limit={FOUND_MAX}&text={}", escape(&text))).await?;
            UiMessage::Hits(text, hits)
        }
        Read::Preview(id) => preview(client, id).await?,
        Read::DefaultModel => default_model(client).await?,
        Read::ProviderFacts(id) => UiMessage::ProviderFacts(client.get(&format!("/provider/{}", escape(&id))).await?),
        Read::Catalog => catalog(client).await?,
        Read::Files(query) => {
            let files = client.get(&format!("/find/file?limit={FOUND_MAX}&query={}", escape(&query))).await?;
            UiMessage::Files(query, files)
        }
        Read::ChangedFiles => {
            #[derive(Deserialize)]
            struct Changed {
                path: String,
                status: String,
            }
            let files: Vec<Changed> = client.get("/file/status").await?;
            UiMessage::ChangedFiles(
                files.into_iter().filter(|file| file.status != "deleted").map(|file| file.path).collect(),
            )
        }
        Read::Sizes(references) => {
            let sizes = join_all(references.iter().map(|reference| size(client, reference))).await;
            UiMessage::Sizes(references.into_iter().zip(sizes).collect())
        }
        Read::Diffs(Some(id)) => {
            UiMessage::Diffs("Changes in this session", client.get(&Client::session_path(&id, "/diff")).await?)
        }
        Read::Diffs(None) => UiMessage::Diffs("Changes since the last commit", client.get("/vcs/diff?mode=git").await?),
        Read::Context(id) => {
            let report = client.get(&Client::session_path(&id, "/context")).await?;
            UiMessage::Context(id, report)
        }
        Read::StartingMode => UiMessage::StartingMode(client.trust(false).await?.permission_mode),
        Read::SavedRules => UiMessage::SavedRules(client.saved_rules().await?),
        Read::Printed(id, blob) => {
            let path = Client::session_path(&id, format_args!("/printed/{}", escape(blob.as_str())));
            UiMessage::Printed(blob, String::from_utf8_lossy(&client.download(&path).await?).into_owned())
        }
    })
}

async fn project(client: &Client) -> Result<UiMessage, Error> {
    let (ServerPaths { directory }, config, agents, commands, trust, sessions) = try_join!(
        client.get("/path"),
        client.get("/config"),
        client.get("/agent"),
        client.get("/command?mcp=false"),
        client.trust(false),
        sessions(client, false),
    )?;
    Ok(UiMessage::Project(Box::new(ProjectInfo { directory, config, agents, commands, trust, sessions })))
}

async fn sessions(client: &Client, all: bool) -> Result<Vec<Summary>, Error> {
    client.sessions(&ListFilter { all, limit: Some(SESSIONS_MAX), ..ListFilter::default() }).await
}

async fn preview(client: &Client, id: SessionId) -> Result<UiMessage, Error> {
    #[derive(Deserialize)]
    struct Message {
        info: Info,
        parts: Vec<Part>,
    }
    #[derive(Deserialize)]
    struct Info {
        role: String,
    }
    #[derive(Deserialize)]
    struct Part {
        r#type: String,
        text: Option<String>,
    }

    let path = Client::session_path(&id, format_args!("/message?limit={PREVIEW_MESSAGES}"));
    let messages = client.get::<Vec<Message>>(&path).await?.into_iter().filter_map(|message| {
        Some((message.info.role == "user", message.parts.into_iter().find(|part| part.r#type == "text")?.text?))
    });
    Ok(UiMessage::Preview(id, messages.collect()))
}

impl From<RoleRow> for UiMessage {
    fn from(role: RoleRow) -> Self {
        let key = role.resolved_key.and_then(|key| key.parse().ok());
        Self::DefaultModel(DefaultModel { key, chosen: role.selection.is_some() })
    }
}

async fn default_model(client: &Client) -> Result<UiMessage, Error> {
    let RoleList { roles } = client.get("/setup/roles").await?;
    Ok(roles.into_iter().find(|role| role.role == Role::Chat).map_or(UiMessage::Woken, UiMessage::from))
}

async fn catalog(client: &Client) -> Result<UiMessage, Error> {
    let (ProviderList { providers }, ModelList { models }) =
        try_join!(client.get("/setup/providers?probe=true"), client.get("/setup/models"))?;
    Ok(UiMessage::Catalog(Catalog { providers, models }))
}

async fn size(client: &Client, reference: &Reference) -> Option<usize> {
    #[derive(Deserialize)]
    struct File {
        r#type: String,
        content: String,
    }

    let file: File = client.get(&format!("/file/content?path={}", escape(&reference.path))).await.ok()?;
    let (first, last) = reference.lines.unwrap_or((1, usize::MAX));
    (file.r#type == "text").then(|| file.content.split_inclusive('\n').take(last).skip(first - 1).map(str::len).sum())
}

pub async fn write(client: &Client, write: Write) -> Option<UiMessage> {
    try_write(client, write).await.unwrap_or_else(|error| Some(UiMessage::Failed(error.to_string())))
}

async fn try_write(client: &Client, write: Write) -> Result<Option<UiMessage>, Error> {
    Ok(match write {
        Write::Create(settings) => Some(UiMessage::Created(
            client.create_session(&settings).await.map(Box::new).map_err(|error| error.to_string()),
        )),
        Write::Update(id, change) => client.update(&id, &change).await.map(|_| None)?,
        Write::Delete(id) => Some(match client.delete_session(&id).await?.as_slice() {
            [] => UiMessage::Done("Deleted the session".into()),
            notices => UiMessage::Failed(format!("Deleted the session, but {}", notices.join("; "))),
        }),
        Write::Send(id, prompt) => {
            let refusal = client.prompt(&id, &prompt).await.err();
            refusal.map(|error| UiMessage::Unsent(as_typed(&prompt), error.to_string()))
        }
        Write::TakeBack(id, prompt) => {
            client.withdraw(&id, &prompt.message_id).await.map(|()| Some(UiMessage::TakenBack(prompt.content)))?
        }
        Write::Cancel(id, prompt) => client.cancel(&id, &prompt).await.map(|()| None)?,
        Write::Answer(id, answer) => {
            client.answer(&id, &answer).await.err().map(|error| UiMessage::Unanswered(id, error.to_string()))
        }
        Write::Undo(id, message, content) => {
            Some(UiMessage::Undone(content, client.revert(&id, Some(&message)).await?.warnings().collect()))
        }
        Write::Redo(id) => Some(UiMessage::Undone(Vec::new(), client.unrevert(&id).await?.warnings().collect())),
        Write::RetryNow => client.post("/provider/retry", &json!({})).await.map(|IgnoredAny| None)?,
        Write::Trust(shown) => {
            // A project whose files do not parse as they would be used is not trusted.
            client.trust(true).await?;
            // If the files have changed meanwhile, the question comes again.
            if client.trust(false).await?.fingerprint == shown.fingerprint {
                client.accept_trust(&shown).await?;
            }
            Some(project(client).await?)
        }
        Write::RemoveRule(rule) => {
            client.remove_saved_rule(&rule).await?;
            Some(UiMessage::Done(format!("Removed `{rule}`")))
        }
        Write::StoreKey(provider, key) => {
            let path = format!("/setup/providers/{}/key", escape(&provider));
            let KeyStored { stored_in, .. } = client.put(&path, &json!({ "key": key.expose_secret() })).await?;
            Some(UiMessage::KeyStored { provider, place: stored_in.to_string() })
        }
        Write::SaveDefaultModel(key) => {
            Some(client.put::<RoleRow>("/setup/roles/chat", &json!({ "selection": key.to_string() })).await?.into())
        }
    })
}
