//! Sending the draft, and getting text back into it.

use tidecode_core::session::{Activity, Content, MessageId, Prompt, PromptKind, PromptOptions, SessionId};
use tidecode_sys::Generate;

use super::commands::{COMMANDS, UiAction};
use super::{App, Focus, UiEffect, Write};

const IMAGE_EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

impl App {
    /// Inside the prompt's box, with a column to spare for the cursor.
    pub fn prompt_columns(&self) -> usize {
        self.size.0.saturating_sub(7).max(1)
    }

    /// The draft goes to the history, so that even a cleared one can be recalled.
    pub(super) fn take_draft(&mut self) -> Vec<Content> {
        let draft = std::mem::take(&mut self.draft);
        let text = draft.text();
        self.remember(move |memory| memory.add_prompt(text.trim_end()));
        self.recalled = None;
        draft.content()
    }

    pub(super) fn submit(&mut self, kind: PromptKind) {
        let typed = self.draft.typed().to_owned();
        let text = self.draft.text();
        let slash = text.strip_prefix('/').filter(|_| typed.starts_with('/'));
        let (name, argument) =
            slash.map(|it| it.split_once(char::is_whitespace).unwrap_or((it, ""))).unwrap_or_default();
        if let Some(command) = COMMANDS.iter().find(|command| command.names.contains(&name)) {
            // An image waits for the next prompt.
            self.draft.rewrite("");
            return self.act_with(command.action.clone(), argument.trim());
        }
        // A path or an MCP server's prompt may start one, but a lone word behind a slash is a mistyped command.
        let is_word = !name.is_empty() && argument.trim().is_empty() && !name.contains(['/', '.', ':']);
        if is_word && self.commands.iter().all(|command| command.name != name) {
            return self.warn(format!("There is no command /{name}; ctrl+p lists them"));
        }
        // Only a typed `!` runs a command: a paste that starts with one is text.
        if let Some(line) = text.strip_prefix('!').filter(|line| typed.starts_with('!') && !line.trim().is_empty()) {
            self.take_draft();
            return self.send(vec![Content::Text { text: line.trim().to_owned() }], PromptKind::Shell);
        }
        if self.state().is_some_and(|state| matches!(state.summary.status, Activity::Retry { .. })) && text.is_empty() {
            self.write(Write::RetryNow);
        } else if self.lacks_model() {
            self.act(UiAction::Connect);
        } else if !self.draft.content().is_empty() {
            let content = self.take_draft();
            self.send(content, kind);
        }
    }

    pub(super) fn send(&mut self, content: Vec<Content>, kind: PromptKind) {
        let prompt = Prompt::new(MessageId::generate(), content, PromptOptions { kind, ..PromptOptions::default() });
        self.scroll.to_end = true;
        match self.session_id() {
            Some(id) => self.send_to(id, prompt),
            None => {
                if self.unsent.is_empty() {
                    self.write(Write::Create(self.settings.clone()));
                }
                self.unsent.push(prompt);
            }
        }
    }

    pub(super) fn send_to(&mut self, session: SessionId, prompt: Prompt) {
        self.in_flight.push((session.clone(), prompt.message_id.clone()));
        self.write(Write::Send(session, Box::new(prompt)));
    }

    /// Stops the prompts that are on the screen or on their way, and none that another client has sent since.
    pub(super) fn interrupt(&mut self) {
        let Some(state) = self.state() else { return };
        let session = state.id().clone();
        let queued: Vec<_> = state.queue.iter().map(|it| it.prompt.clone()).collect();
        let mut prompts = Vec::from_iter(state.turn.as_ref().map(|turn| turn.id.clone()));
        prompts.extend(queued.iter().map(|prompt| prompt.message_id.clone()));
        prompts.extend(self.in_flight.extract_if(.., |(id, _)| *id == session).map(|(_, prompt)| prompt));
        for prompt in queued.iter().rev() {
            self.draft.restore(&as_typed(prompt));
        }
        self.scroll.to_end = true;
        // Newest first, so that stopping one does not start the next.
        for prompt in prompts.into_iter().rev() {
            self.write(Write::Cancel(session.clone(), prompt));
        }
    }

    /// Up and Down: within the draft, then to the last queued prompt or through the history.
    pub(super) fn move_vertically(&mut self, by: isize) {
        if self.draft.move_vertically(by, self.prompt_columns()) {
            return;
        }
        let queued = self.state().and_then(|state| Some((state.id().clone(), state.queue.back()?.prompt.clone())));
        if let Some((id, mut prompt)) = queued.filter(|_| by < 0 && self.draft.is_empty()) {
            prompt.content = as_typed(&prompt);
            return self.write(Write::TakeBack(id, prompt));
        }
        let history = &self.memory.history;
        // A draft that the user has written or changed is never replaced.
        let at =
            match self.recalled.filter(|at| history.get(*at) == Some(&self.draft.text()) && !self.draft.has_images()) {
                Some(at) => at,
                None if self.draft.is_empty() => history.len(),
                None => return,
            };
        let Some(at) = at.checked_add_signed(by) else { return };
        self.draft = Default::default();
        self.recalled = None;
        if let Some(text) = history.get(at) {
            self.draft.paste(text);
            self.recalled = Some(at);
        }
    }

    pub(super) fn paste(&mut self, text: String) {
        self.focus = Focus::Prompt;
        let extension = text.trim().trim_end_matches(['\'', '"']).rsplit('.').next().unwrap_or_default();
        let is_image = IMAGE_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension));
        if is_image && !text.trim().contains('\n') && !self.draft.typed().starts_with('!') {
            self.effects.push(UiEffect::Attach(text));
        } else {
            self.draft.paste(&text);
        }
    }
}

/// The content that would send this prompt again.
pub fn as_typed(prompt: &Prompt) -> Vec<Content> {
    let mark = match prompt.options.kind {
        PromptKind::Shell => Some("!"),
        PromptKind::Compact => Some("/compact "),
        PromptKind::Turn | PromptKind::Steer | PromptKind::NoReply => None,
    };
    with_mark(mark, &prompt.content)
}

pub fn with_mark(mark: Option<&str>, content: &[Content]) -> Vec<Content> {
    mark.map(|text| Content::Text { text: text.into() }).into_iter().chain(content.iter().cloned()).collect()
}
