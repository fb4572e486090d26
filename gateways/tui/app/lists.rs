//! What each of the picker's lists holds.

use tidecode_api::setup::ProviderRow;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::Rule;
use tidecode_core::reveal;
use tidecode_core::session::{Activity, Summary};

use super::App;
use super::commands::{COMMANDS, UiAction};
use super::models::MODES;
use super::picker::{List, Picker, PickerItem, best_first};
use super::session::title;
use crate::text::{ACCENT, FAINT, GOOD, Line, WARN, age, amount};

const INSTALL: &str = "The local model runs on llama.cpp. Install it, as with `brew install llama.cpp`, so that \
llama-server or llama is on the PATH. Then choose it again.";

fn item(label: impl Into<String>, about: impl AsRef<str>, action: UiAction) -> PickerItem {
    PickerItem { label: label.into(), about: Line::of(about, FAINT), action }
}

const LAST_ROW_IN_SIGHT: usize = super::picker::VISIBLE_ITEMS_MAX - 1;

impl App {
    pub fn items(&self, picker: &Picker) -> Vec<PickerItem> {
        let all = match &picker.list {
            List::Sessions { .. } => return self.session_items(picker),
            List::Key(_) | List::Title(_) => Vec::new(),
            List::Palette => self.palette_items(),
            List::Providers => self.provider_items(),
            List::Models(provider) => self.model_items(provider),
            List::Agents => {
                let agents = self.primary_agents();
                agents
                    .map(|agent| item(&agent.name, &agent.description, UiAction::UseAgent(agent.name.clone())))
                    .collect()
            }
            List::Modes => {
                MODES.iter().map(|(mode, name, about)| item(*name, about, UiAction::UseMode(*mode))).collect()
            }
            List::SavedRules(rules) => {
                let row = |rule: &Rule| {
                    item(reveal::line(&rule.to_string()), rule.lifetime().words(), UiAction::RemoveRule(rule.clone()))
                };
                rules.iter().map(row).collect()
            }
            List::ConfirmDelete(id, _) => vec![
                item("Keep", "", UiAction::Sessions),
                item("Delete", "This cannot be undone", UiAction::Delete(id.clone())),
            ],
        };
        let mut items = best_first(&picker.text, all.into_iter(), |item| match picker.list {
            List::Palette => format!("{} {}", item.label, item.about.text()),
            _ => item.label.clone(),
        });
        // A provider may serve models that it does not list.
        if let List::Models(provider) = &picker.list
            && items.is_empty()
            && !picker.text.trim().is_empty()
            && self.catalog.is_some()
        {
            let key = ModelKey { provider: provider.clone(), model: picker.text.trim().to_owned() };
            items.push(item(picker.text.trim(), "not listed; try it as written", UiAction::UseModel(key)));
        }
        items
    }

    fn palette_items(&self) -> Vec<PickerItem> {
        let room = self.leader_name().len() + 4;
        let own = COMMANDS.iter().map(|command| {
            let key = command.key.map(|key| format!("  {} {key}", self.leader_name())).unwrap_or_default();
            item(command.about, format!("/{}{key:room$}", command.names[0]), command.action.clone())
        });
        let commands = self
            .commands
            .iter()
            .map(|it| item(format!("/{}", it.name), &it.description, UiAction::Begin(format!("/{} ", it.name))));
        let agents = self.primary_agents().map(|it| item(&it.name, "agent", UiAction::UseAgent(it.name.clone())));
        let sessions = self.children(None).into_iter().rev();
        let sessions = sessions.map(|it| item(title(&it.settings), "session", UiAction::Open(Box::new(it.clone()))));
        own.chain(commands).chain(agents).chain(sessions).collect()
    }

    fn session_items(&self, picker: &Picker) -> Vec<PickerItem> {
        let belongs =
            |session: &Summary| session.parent.is_none() && (picker.everywhere || session.directory == self.directory);
        let mut sessions: Vec<_> = self.sessions.iter().filter(|session| belongs(session)).collect();
        sessions.sort_by_key(|session| !self.memory.pinned.contains(&session.id));
        let mut sessions =
            best_first(&picker.text, sessions.into_iter(), |session| title(&session.settings).to_owned());
        for hit in picker.hits.1.iter().filter(|hit| picker.hits.0 == picker.text && belongs(&hit.session)) {
            if sessions.iter().all(|session| session.id != hit.session.id) {
                sessions.push(&hit.session);
            }
        }
        let item = |session: &Summary| {
            let dir = session.directory.file_name().filter(|_| picker.everywhere).unwrap_or_default();
            let pin = if self.memory.pinned.contains(&session.id) { "pinned  " } else { "" };
            let about = activity(session).and(pin, ACCENT).and(dir.to_string_lossy(), FAINT);
            let about = about.and(format!("{:>9}", age(self.now.saturating_sub(session.updated))), FAINT);
            PickerItem {
                label: title(&session.settings).into(),
                about,
                action: UiAction::Open(Box::new(session.clone())),
            }
        };
        sessions.into_iter().map(item).collect()
    }

    /// Those that are ready come first, then the local model, then those that want a key.
    fn provider_items(&self) -> Vec<PickerItem> {
        let favourites = self.memory.favourite_models.iter();
        let favourites = favourites.map(|key| item(key.to_string(), "favourite", UiAction::UseModel(key.clone())));
        let mut rows: Vec<_> = self.catalog.iter().flat_map(|it| &it.providers).filter(|row| row.enabled).collect();
        rows.sort_by_key(|row| match (&row.obstacle, &row.auth_mode) {
            (None, _) => u8::from(row.is_launched()),
            (Some(_), Some(_)) => 2,
            (Some(_), None) => 4 - u8::from(row.is_launched()),
        });
        // Over twenty providers want a key, and must not push the local model out of sight.
        if let Some(at) = rows.iter().position(|row| row.is_launched()).filter(|&at| at > LAST_ROW_IN_SIGHT) {
            rows[LAST_ROW_IN_SIGHT..=at].rotate_right(1);
        }
        let provider = |row: &ProviderRow| {
            let (about, action) = match &row.obstacle {
                None => (source(row), UiAction::Pick(List::Models(row.kind.clone()))),
                Some(_) if row.may_recover => {
                    (Line::of("failed when last tried", WARN), UiAction::Pick(List::Models(row.kind.clone())))
                }
                Some(_) if row.is_key_refused => {
                    (Line::of("refused: paste a key", WARN), UiAction::Pick(List::Key(row.kind.clone())))
                }
                Some(_) if row.auth_mode.is_some() && row.base_url.is_some() => {
                    (Line::of("paste a key", FAINT), UiAction::Pick(List::Key(row.kind.clone())))
                }
                Some(_) if row.is_launched() => (Line::of("needs llama.cpp", FAINT), UiAction::Explain(INSTALL.into())),
                Some(why) => (Line::of(why, FAINT), UiAction::Explain(format!("{}: {why}", row.kind))),
            };
            PickerItem { label: row.kind.clone(), about, action }
        };
        favourites.chain(rows.into_iter().map(provider)).collect()
    }

    fn model_items(&self, provider: &str) -> Vec<PickerItem> {
        let rows = self.catalog.iter().flat_map(|catalog| &catalog.models).filter(|row| row.provider == provider);
        let keyed = rows.map(|row| (ModelKey { provider: provider.into(), model: row.id.clone() }, row));
        let mut keyed: Vec<_> =
            keyed.map(|(key, row)| (self.memory.favourite_models.contains(&key), key, row)).collect();
        keyed.sort_by_key(|(is_favourite, ..)| !is_favourite);
        let items = keyed.into_iter().map(|(is_favourite, key, row)| {
            let about = Line::of(if is_favourite { "favourite  " } else { "" }, ACCENT);
            let about = match row.tools {
                Some(true) => about.and("tools  ", FAINT),
                Some(false) => about.and("no tools  ", WARN),
                None => about,
            };
            let about = about.and(format!("{:>4} context", amount(row.context_window)), FAINT);
            PickerItem { label: row.id.clone(), about, action: UiAction::UseModel(key) }
        });
        items.collect()
    }
}

/// Why a provider is ready.
pub fn source(row: &ProviderRow) -> Line {
    match (row.credential_source.as_deref(), &row.base_url) {
        (Some("stored"), _) => Line::of("key stored", GOOD),
        (Some(source), _) => Line::of(format!("key in {source}"), GOOD),
        (None, Some(url)) => Line::of(url, GOOD),
        (None, None) => Line::of("download and run on this machine", FAINT),
    }
}

fn activity(session: &Summary) -> Line {
    let word = format!("{}  ", session.state_word());
    match session.status {
        _ if !session.asks.is_empty() => Line::of(word, WARN.bold()),
        Activity::Idle => Line::default(),
        Activity::Busy | Activity::Retry { .. } => Line::of(word, ACCENT),
    }
}
