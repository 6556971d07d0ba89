//! Which of a run's results may be cached, and what the cache has saved it.

use muster_shared::{
    blob::sha256,
    job::mcp_tool,
    money::Amount,
    report::Savings,
    reuse::{Cached, Caching},
};

use super::{Help, Node, NodeId, Run};

impl Node {
    fn cached(&self) -> Option<&Cached> {
        self.product.as_ref().or(self.proposal())?.cached.as_deref()
    }

    /// What its result cost an earlier run, if it is that run's.
    pub(super) fn saved(&self) -> Option<Amount> {
        if let Some(Cached::Reused { saved, .. }) = self.cached() { Some(*saved) } else { None }
    }
}

impl Run {
    /// `None` for the fallback model's work, and for any that can see the world outside the job.
    pub(super) fn caching(&self, id: NodeId) -> Option<Caching> {
        let (node, job) = (&self.graph[id], &self.setup().job);
        let step = self.subtask(self.ancestors(id).last().unwrap_or(id)).map(|(_, step)| step);
        let sees_outside =
            step.is_some_and(|it| it.tools.iter().any(|tool| tool == "fetch" || mcp_tool(tool).is_some()));
        let judged = node.parent.filter(|_| node.help() == Some(&Help::Critic {}));
        (job.cache && !sees_outside && !node.tries.fell_back).then(|| Caching {
            task: sha256(job.task.as_bytes()),
            spent: self.ledger.metered_by(id),
            judged: judged.and_then(|parent| self.graph[parent].cached()?.key().map(Into::into)),
        })
    }

    pub fn savings(&self) -> Option<Savings> {
        // A team's subtask holds a copy of its winner's result.
        let saved = self.graph.all().filter(|&id| self.winner(id).is_none()).filter_map(|id| self.graph[id].saved());
        self.setup().job.cache.then(|| {
            let (hits, total) = saved.fold((0, Amount::default()), |(hits, total), saved| (hits + 1, total + saved));
            Savings { hits, saved_tokens: total.tokens, saved_usd: self.dollars(total.usd, self.ledger.heard) }
        })
    }

    pub(super) fn cache_warning(&self) -> Option<String> {
        self.graph.all().find_map(|id| match self.graph[id].cached()? {
            Cached::NotStored { reason } => Some(format!("The cache did not take `{}`: {reason}.", self.name(id))),
            _ => None,
        })
    }
}
