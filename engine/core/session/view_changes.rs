//! How masking and summaries change what the model sees.

use std::collections::{HashMap, HashSet};

use super::{CallId, CallMasking, Compaction, Content, Message, MessageId, State, SummaryMessage, notes};
use crate::model::Usage;

impl State {
    pub(super) fn mask(
        &mut self,
        before: &MessageId,
        spared: &[CallId],
        superseded: &[CallId],
        window_tokens: Option<u64>,
    ) {
        let spared = spared.iter().map(|id| (id, CallMasking::Never));
        let exceptions: HashMap<_, _> = spared.chain(superseded.iter().map(|id| (id, CallMasking::Always))).collect();
        let calls = self.messages[self.view.from..].iter_mut().flat_map(Message::calls_mut);
        for call in calls.filter(|call| call.masking != CallMasking::Dropped) {
            call.masking = exceptions.get(&call.id).copied().unwrap_or_default();
        }
        let before = self.position(before).unwrap_or_default();
        let ends = [self.view.masked_earlier, self.view.masked_before];
        self.view.masked_earlier = ends.into_iter().filter(|end| *end < before).max().unwrap_or_default();
        self.view.masked_before = before;
        self.view.instructions_epoch += u64::from(self.has_masked_instructions());
        self.view.window_tokens = window_tokens;
        self.view.is_shortened = false;
        self.view_changed();
    }

    pub(super) fn drop_results(&mut self, ids: &[CallId]) {
        for id in ids {
            self.change_call(id, |call| call.masking = CallMasking::Dropped);
        }
        self.view.instructions_epoch += u64::from(self.has_masked_instructions());
        self.view_changed();
    }

    /// Whether the newest copy of some directory's instructions is masked.
    fn has_masked_instructions(&self) -> bool {
        let mut keys = HashSet::new();
        self.steps_from(self.view.from).rev().any(|(at, step)| {
            let mut newest =
                step.calls().rev().filter(|call| call.instructions_key().is_some_and(|key| keys.insert(key)));
            newest.any(|call| call.is_masked(at < self.view.masked_before))
        })
    }

    pub(super) fn compact(&mut self, compaction: &Compaction, usage: Usage, cost: f64) {
        let Some(turn) = &self.turn else { return };
        let kept = compaction.kept_from.as_ref().and_then(|id| self.position(id)).unwrap_or(self.messages.len());
        let text = match &compaction.carried {
            Some(carried) => format!("{}\n\n{}{}", notes::CARRYING_SUMMARY_LEAD, compaction.text, carried.facts),
            None => format!("{}\n\n{}", notes::SUMMARY_LEAD, compaction.text),
        };
        let mut content = vec![Content::Note { text }];
        let mut in_blobs = Vec::new();
        if let Some(Message::User(request)) = self.messages.get(turn.first)
            && compaction.carried.is_none()
            && turn.first < kept
            && !request.hidden
        {
            content.push(Content::Note { text: notes::REQUEST_LEAD.to_owned() });
            in_blobs.extend(request.in_blobs.iter().map(|mark| mark.behind(content.len())));
            content.extend_from_slice(&request.content);
        }
        self.messages.push(Message::Summary(SummaryMessage {
            compaction: compaction.clone(),
            turn_id: turn.id.clone(),
            time: self.time,
            model: turn.model.clone(),
            usage,
            cost,
            content,
            in_blobs,
        }));
        self.view.compactions = compaction.number;
        self.find_summary();
        // What is shown of a carried step stays as it is now, wherever later masking ends.
        for &(at, _) in &self.view.carried {
            for call in self.messages[at].calls_mut().filter(|call| call.masking != CallMasking::Dropped) {
                let is_masked = call.is_masked(at < self.view.masked_before);
                call.masking = if is_masked { CallMasking::Always } else { CallMasking::Never };
            }
        }
    }

    /// Starts the view at the latest summary.
    pub(super) fn find_summary(&mut self) {
        self.view.summary = self.messages.iter().rposition(|message| matches!(message, Message::Summary(_)));
        self.view.instructions_epoch += 1;
        self.view.from = 0;
        self.view.carried = Vec::new();
        if let Some(at) = self.view.summary
            && let Message::Summary(SummaryMessage { compaction, .. }) = &self.messages[at]
        {
            self.view.from = compaction.kept_from.as_ref().and_then(|id| self.position(id)).unwrap_or(at);
            let carried = compaction.carried.iter().flat_map(|carried| &carried.messages);
            let parts: HashMap<&MessageId, usize> = carried.map(|(id, parts)| (id, *parts)).collect();
            let earlier = self.messages[..self.view.from].iter().enumerate();
            self.view.carried = earlier.filter_map(|(at, message)| Some((at, *parts.get(message.id())?))).collect();
        }
        self.view_changed();
    }

    pub(super) fn view_changed(&mut self) {
        self.view.epoch += 1;
        self.view.measured_from = self.messages.len();
        self.unload_unseen();
    }
}
