//! Which subtasks' prompts start alike, so that a provider can cache that part.

use std::collections::HashMap;

use muster_shared::{
    ids::AttemptId,
    plan::{Action, Origin, Plan, Step},
    reuse::Sharing,
    setup::Setup,
    template::{self, Piece},
};

use super::{Kind, NodeId, Run};

/// Providers cache no prefix of fewer than 512 tokens, and most none of fewer than 1,024.
const LEAST_MARKED: u64 = 2 << 10;
const LEAST_WARMED: u64 = 4 << 10;
/// About 10,000 tokens. To save less is not worth making the others wait.
const LEAST_SAVING: u64 = 40_000;
/// A shorter instruction stays at the end of the prompt, where models heed it best.
const LEADING_INSTRUCTION: usize = 1 << 10;
/// muster's own wording, and an agent's with its tools.
const FRAME: u64 = 150;
const AGENT_FRAME: u64 = 2000;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Prefixes {
    /// For each subtask: its family by system prompt, by that and its references, and by those and what follows them.
    families: Vec<[u32; 3]>,
    sizes: Vec<u64>,
}

/// What a subtask shares with the others of its family.
struct Prefix {
    sharing: Sharing,
    family: u32,
    bytes: u64,
}

/// The start of an instruction that is the same for every input, if it is long enough to go first.
fn lead(plan: &Plan, step: &Step, setup: &Setup) -> Option<usize> {
    let text = step.action.text();
    let lead = match template::pieces(text)[..] {
        [Piece::Text(start), _, ..] if setup.job.each.as_ref().is_some_and(|each| each.rows.is_some()) => start,
        _ => text,
    };
    let is_common = matches!(plan.origin, Origin::Each | Origin::Fallback) && setup.repository.is_none();
    (is_common && lead.len() >= LEADING_INSTRUCTION).then_some(lead.len())
}

impl Prefixes {
    pub fn new(plan: &Plan, setup: &Setup) -> Self {
        let mut systems = HashMap::new();
        let mut system = |step: &Step| {
            let (key, next) =
                ((setup.role_for(step), &step.conventions, &step.schema, &step.tools, step.per_input), systems.len());
            *systems.entry(format!("{key:?}")).or_insert(next)
        };
        let systems: Vec<usize> = plan.steps.iter().map(&mut system).collect();
        let (mut known, mut prefixes) = (HashMap::new(), Self::default());
        for subtask in &plan.subtasks {
            let (system, reads) = (systems[subtask.step as usize], Some(&subtask.reads));
            let keys = [(system, None, None), (system, reads, None), (system, reads, Some(&subtask.depends_on))];
            prefixes.families.push(keys.map(|key| {
                let family = *known.entry(key).or_insert(prefixes.sizes.len());
                prefixes.sizes.resize(known.len(), 0);
                prefixes.sizes[family] += 1;
                family as u32
            }));
        }
        prefixes
    }
}

impl Run {
    fn prefix(&self, id: NodeId) -> Option<Prefix> {
        let (Kind::Subtask(at), (subtask, step), plan) = (&self.graph[id].kind, self.subtask(id)?, self.plan()?) else {
            return None;
        };
        if matches!(step.action, Action::Run(_)) || step.agent.is_some() || step.samples.is_some() {
            return None;
        }
        let frame = if self.is_code() || !step.tools.is_empty() { AGENT_FRAME } else { FRAME };
        let own = step.action.text().len() + step.done_when.as_ref().map_or(0, String::len);
        let system = frame + plan.common_bytes() + step.prompt_bytes() - own as u64;
        let references =
            if step.has_tool("read") && !self.is_code() { 0 } else { self.setup().bytes_of(&subtask.reads) };
        let results = self.dependencies(id).filter_map(|other| self.graph[other].product.as_ref());
        let last = match lead(plan, step, self.setup()) {
            Some(bytes) => (Sharing::Instruction, bytes as u64),
            None => (Sharing::Results, results.map(|product| product.output.blob.size()).sum()),
        };
        let parts = [(Sharing::System, system), (Sharing::References, references), last];
        let (mut bytes, mut longest) = (0, None);
        for ((sharing, more), family) in parts.into_iter().zip(self.prefixes.families[*at as usize]) {
            bytes += more;
            if more > 0 && bytes >= LEAST_MARKED && self.prefixes.sizes[family as usize] > 1 {
                longest = Some(Prefix { sharing, family, bytes });
            }
        }
        longest
    }

    pub(super) fn sharing(&self, id: NodeId) -> Option<Sharing> {
        self.prefix(id).map(|prefix| prefix.sharing)
    }

    /// The family that `attempt` is of, if that is worth one call's going ahead of the rest.
    pub fn family_to_warm(&self, attempt: AttemptId) -> Option<u32> {
        let Prefix { family, bytes, .. } = self.prefix(self.attempt(attempt)?.node)?;
        let rates = self.model_of(attempt)?.price.as_ref().and_then(|price| price.0.first()).map(|tier| tier.rates);
        let has_no_discount = rates.is_some_and(|it| it.cache_read.is_some_and(|read| read >= it.input));
        let saving = bytes * (self.prefixes.sizes[family as usize] - 1);
        (bytes >= LEAST_WARMED && saving >= LEAST_SAVING && !has_no_discount).then_some(family)
    }
}
