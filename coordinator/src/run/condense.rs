//! A fan-in too large for its model is reduced as a tree. Every byte of every result reaches some call.

use muster_shared::{
    outcome::{Cause, Failure},
    setup::{BYTES_PER_TOKEN, LABEL_BYTES, Model},
};

use super::{Kind, NodeId, Run, decision::Share, graph::Feed};

/// Keeps the amendment within one journal record.
const MOST_SHARES: usize = 10_000;
/// Less room than this is not worth condensing into.
const LEAST_ROOM: u64 = 512;

impl Run {
    /// How to divide `node`'s feeds among condensing calls, or `None` if they fit as they are.
    pub(super) fn shares(&self, node: NodeId) -> Result<Option<Vec<Share>>, Failure> {
        let feeds = &self.graph[node].feeds;
        let Some(model) = self.model(node).filter(|_| self.takes_results(node)) else { return Ok(None) };
        let total = self.feeds_bytes(node);
        let free = match self.graph[node].tries.refused_bytes {
            Some(refused) => refused / 4 * 3,
            None => model.room().saturating_sub(self.own_bytes(node, model)),
        };
        // With no known context, files that fill the assumed one show that it is larger.
        if total <= free || free == 0 && model.context.is_none() {
            return Ok(None);
        }
        let room = model.room().saturating_sub(self.aim(node).len() as u64);
        let overflow = |why: &str| {
            let reason = format!(
                "its dependencies' results, about {} tokens, exceed the context of {}, and {why}; use a larger model or smaller results",
                total / BYTES_PER_TOKEN,
                model.name
            );
            Err(Failure::new(Cause::ContextOverflow, reason))
        };
        if free < LEAST_ROOM || room < LEAST_ROOM {
            return overflow("its own instruction and files leave no room for them");
        }
        let first = &self.graph[feeds[0].node];
        if first.parent == Some(node) {
            let before: u64 =
                feeds.iter().flat_map(|feed| &self.graph[feed.node].feeds).map(|feed| self.feed_bytes(feed)).sum();
            if total > before / 10 * 9 {
                return overflow("condensing does not shorten them");
            }
        }
        match divide(feeds.iter().map(|feed| (self.output_bytes(feed), self.feed_bytes(feed))), room) {
            shares if shares.len() > MOST_SHARES => {
                overflow(&format!("condensing them would take over {MOST_SHARES} calls"))
            }
            shares => Ok(Some(shares)),
        }
    }

    /// Whether `node` is given results that condensing can stand in for.
    fn takes_results(&self, node: NodeId) -> bool {
        !self.graph[node].feeds.is_empty() && matches!(self.graph[node].kind, Kind::Subtask(_) | Kind::Synthesis)
    }

    /// Whether condensing its feeds could mend a prompt that the model has refused for its size.
    pub(super) fn can_condense(&self, node: NodeId) -> bool {
        self.takes_results(node) && self.model(node).is_some() && self.feeds_bytes(node) >= 2 * LEAST_ROOM
    }

    pub(super) fn feeds_bytes(&self, node: NodeId) -> u64 {
        self.graph[node].feeds.iter().map(|feed| self.feed_bytes(feed)).sum()
    }

    /// What the results are wanted for, which a condensing call must be told.
    pub(super) fn aim(&self, node: NodeId) -> &str {
        let reworded = self.graph[node].family.as_ref().and_then(|family| family.instruction.as_deref());
        reworded.or(self.subtask(node).map(|(_, step)| step.action.text())).unwrap_or(&self.setup().job.task)
    }

    /// The bytes of `node`'s prompt before its feeds.
    pub(super) fn own_bytes(&self, node: NodeId, model: &Model) -> u64 {
        match self.plan().zip(self.subtask(node)) {
            // An agent needs most of its window for the files that it reads and the checks that it runs.
            Some((_, (_, step))) if self.is_code() || !step.tools.is_empty() => model.room() / 4 * 3,
            Some((plan, (subtask, _))) => self.setup().prompt_bytes(plan, subtask),
            None => {
                let (plan, missing) = self.briefing(model);
                let diff = self.joined_diff().map_or(0, |diff| diff.size().min(model.diff_room()));
                (self.aim(node).len() + plan.len() + missing.len()) as u64 + diff
            }
        }
    }

    fn output_bytes(&self, feed: &Feed) -> u64 {
        let whole = self.graph[feed.node].product.as_ref().map_or(0, |product| product.output.blob.size());
        feed.bytes.map_or(whole, |(start, end)| end - start)
    }

    fn feed_bytes(&self, feed: &Feed) -> u64 {
        self.output_bytes(feed) + self.name(feed.node).len() as u64 + LABEL_BYTES
    }
}

/// Packs feeds, each given as its size without and with its label, into shares of at most `room` bytes.
fn divide(feeds: impl Iterator<Item = (u64, u64)>, room: u64) -> Vec<Share> {
    let (mut shares, mut used): (Vec<Share>, u64) = (vec![], room);
    for (index, (size, labelled)) in feeds.enumerate() {
        match shares.last_mut() {
            _ if labelled > room => {
                let step = room.saturating_sub(labelled - size).max(room / 2);
                let starts = (0..size.max(1)).step_by(step as usize).take(MOST_SHARES + 1);
                shares.extend(
                    starts.map(|start| Share { feeds: index..index + 1, bytes: Some((start, size.min(start + step))) }),
                );
                used = room;
            }
            Some(share) if used + labelled <= room => (share.feeds.end, used) = (index + 1, used + labelled),
            _ => {
                shares.push(Share { feeds: index..index + 1, bytes: None });
                used = labelled;
            }
        }
    }
    shares
}
