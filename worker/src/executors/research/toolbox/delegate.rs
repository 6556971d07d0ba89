//! Handing a narrow task to subagents. Their sources are read here, which costs no tokens, so that code knows what
//! is there and how large it is before anything is paid for.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use muster_jobfile::schema::usable_schema;
use muster_llm::{Tool, object};
use muster_types::{
    blob,
    failure::{Cause, Failure},
    limits::tolerated,
    plan::{Action, Step},
    spec::File,
    text,
    tools::is_granted,
    wire::{DelegatedTask, Delegation, ResearchContext},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Toolbox, material};
use crate::{
    agent::{Memory, ToolOutcome, delegation_result, new_delegation},
    context::AttemptContext,
    executors::research::{
        library::is_url,
        sizing::{Sizing, answer_bytes, size},
    },
    outcome::Halt,
    prompt::with_feedback,
    tools::ToolError,
};

/// An agent that asks for the same task again this often is going round in circles.
const MOST_REPEATS: u32 = 2;

#[derive(Default, Deserialize)]
pub struct Request {
    pub task: String,
    #[serde(default)]
    pub units: Vec<String>,
    #[serde(default)]
    pub tools: Vec<String>,
    pub schema: Option<Value>,
}

/// A page, a file or a piece of one, or a topic, which has no text.
struct Unit {
    name: String,
    text: Option<String>,
}

pub fn tool(cx: &AttemptContext<'_>) -> Tool {
    let strings =
        |description: String| json!({"type": "array", "items": {"type": "string"}, "description": description});
    let most = cx.assignment.research.as_ref().map_or(0, |research| research.subagents.max_units);
    let properties = json!({
        "task": {"type": "string", "description": "What to find out. A subagent sees nothing else of your work."},
        "units": strings(format!("Up to {most} URLs, files or topics to do it for. Give them all in one call.")),
        "tools": strings(format!("Those that it needs, from {}. It needs none to read its own URLs and files.", json!(cx.assignment.step.tools))),
        "schema": {"type": "object", "description": "A JSON Schema for each answer. Default: points, sources and confidence."},
    });
    let description =
        "Have subagents do a task that does not depend on your reasoning, and get only their short answers.";
    Tool {
        name: "delegate".into(),
        description: description.into(),
        parameters: json!({"type": "object", "properties": properties, "required": ["task"]}),
    }
}

fn usual_schema() -> Value {
    let string = json!({"type": "string"});
    let list = |items: Value| json!({"type": "array", "items": items});
    let source = object([("source", string.clone()), ("quote", string.clone())]);
    object([
        ("points", list(string)),
        ("sources", list(source)),
        ("confidence", json!({"type": "number", "minimum": 0, "maximum": 1})),
    ])
}

impl Toolbox {
    /// The agent can take `room` bytes itself.
    pub async fn delegate(
        &mut self,
        cx: &mut AttemptContext<'_>,
        request: Request,
        memory: &mut Memory,
        room: usize,
    ) -> Result<ToolOutcome, Halt> {
        let refuse = |why: String| Ok(ToolOutcome::Answered(Err(ToolError::refused(why))));
        let Some(research) = &cx.assignment.research else { return refuse("you cannot delegate".into()) };
        if let Err(why) = request.check(&cx.assignment.step) {
            return Ok(ToolOutcome::Answered(Err(why)));
        }
        let names = self.expand(&request.units);
        if names.len() > research.subagents.max_units as usize {
            return Err(too_wide(&names, research));
        }
        let subagent_room = (research.room as usize / 4 * 3).saturating_sub(request.task.len()).max(1000);
        let (units, gaps) = self.gather(cx, &names, subagent_room).await?;
        let Some(spare) = tolerated(research.tolerate, names.len()).checked_sub(gaps.len()) else {
            let why = format!(
                "{} of {} are not available, which is more than `tolerate` allows: {}",
                gaps.len(),
                text::count(names.len(), "source"),
                gaps.join("; ")
            );
            return Err(with_feedback((Failure::new(Cause::TooManyFailures, &why), why)));
        };
        let mut preface: String = gaps.iter().map(|gap| format!("Not available: {gap}\n")).collect();
        let is_covered = |unit: &Unit| {
            let key = request.key(unit);
            let is_answered =
                |task: &String| memory.asked.contains(task) && matches!(delegation_result(cx, task), Some(Ok(_)));
            memory.in_turn.contains(&key) || memory.given.get(&key).is_some_and(is_answered)
        };
        let (covered, units): (Vec<Unit>, Vec<Unit>) = units.into_iter().partition(is_covered);
        if !covered.is_empty() && units.is_empty() {
            return repeated(&request, memory);
        } else if !covered.is_empty() {
            let names = text::some_of(covered.iter().map(|unit| unit.name.as_str()), 30);
            preface += &format!("Your earlier requests cover {names}.\n");
        }
        let sizes: Vec<Option<usize>> =
            units.iter().map(|unit| Some(unit.text.as_ref()?.len() + unit.name.len() + 40)).collect();
        let groups = match size(&research.subagents, &sizes, room, subagent_room) {
            _ if names.is_empty() => std::iter::once(0..0).collect(),
            Sizing::Replan => {
                return Err(too_wide(&units.into_iter().map(|unit| unit.name).collect::<Vec<_>>(), research));
            }
            Sizing::Groups(groups) => groups,
            Sizing::Inline => {
                let texts: String =
                    units.iter().map(|unit| material(&unit.name, unit.text.as_deref().unwrap_or_default())).collect();
                return Ok(ToolOutcome::Answered(Ok(format!(
                    "{preface}These are few or short enough to read yourself.\n{texts}"
                ))));
            }
        };
        let mut tasks = vec![];
        for units in groups.into_iter().map(|group| &units[group]) {
            let task = request.hand_out(cx, units, research, spare);
            memory.in_turn.extend(units.iter().map(|unit| request.key(unit)));
            memory.given.extend(units.iter().map(|unit| (request.key(unit), task.key.clone())));
            tasks.push(task);
        }
        if tasks.iter().all(|task| memory.asked.contains(&task.key)) {
            return repeated(&request, memory);
        }
        Ok(ToolOutcome::Deferred(preface, tasks))
    }

    /// A folder or a glob of the job's files stands for each of them.
    fn expand(&self, units: &[String]) -> Vec<String> {
        let names = units.iter().map(|unit| unit.trim()).filter(|unit| !unit.is_empty()).flat_map(|unit| {
            match &self.library.matching(unit)[..] {
                [] => vec![unit.to_owned()],
                files => files.iter().map(|file| file.name.clone()).collect(),
            }
        });
        IndexSet::<String>::from_iter(names).into_iter().collect()
    }

    /// The units, with any that is larger than `room` in pieces, and those that are not available.
    async fn gather(
        &mut self,
        cx: &mut AttemptContext<'_>,
        names: &[String],
        room: usize,
    ) -> Result<(Vec<Unit>, Vec<String>), Halt> {
        let step = &cx.assignment.step;
        let is_source = |name: &&String| {
            if is_url(name) {
                step.has_tool("fetch")
            } else {
                step.has_tool("read") && self.library.file(name).is_some()
            }
        };
        let sources: Vec<String> = names.iter().filter(is_source).cloned().collect();
        let found = self.library.get(cx, &sources).await?;
        let mut units = vec![];
        let mut gaps = vec![];
        for name in names {
            match sources.iter().position(|source| source == name).map(|at| &found[at]) {
                None => units.push(Unit { name: name.clone(), text: None }),
                Some(Err(why)) => gaps.push(format!("{name} ({why})")),
                Some(Ok(page)) => {
                    let pieces = text::cut(&page.text, room.saturating_sub(name.len() + 40).max(500));
                    units.extend(pieces.into_iter().map(|piece| Unit { name: name.clone(), text: Some(piece.into()) }));
                }
            }
        }
        Ok((units, gaps))
    }
}

/// Answers a request for nothing new.
fn repeated(request: &Request, memory: &mut Memory) -> Result<ToolOutcome, Halt> {
    memory.repeats += 1;
    if memory.repeats <= MOST_REPEATS {
        return Ok(ToolOutcome::Answered(Err(ToolError::refused(
            "you have asked for all of this before; use those answers",
        ))));
    }
    let why = format!("its agent kept delegating the same task: {}", text::line(&request.task, 200));
    Err(with_feedback((Failure::new(Cause::CircuitBreaker, &why), why)))
}

fn too_wide(names: &[String], research: &ResearchContext) -> Halt {
    let count = names.len();
    let most = research.subagents.max_units;
    let some = text::some_of(names.iter().map(String::as_str), 200);
    let why = format!(
        "it has {count} units to go through, and one subtask takes {most}, so it must be split, by `replan`, by the `supervisor` or in the plan: {some}"
    );
    with_feedback((Failure::new(Cause::NeedsReplan, &why), why))
}

impl Request {
    /// A subagent has no power that its parent lacks.
    fn check(&self, parent: &Step) -> Result<(), ToolError> {
        if self.task.trim().is_empty() {
            return Err(ToolError::refused("`task` is empty"));
        } else if let Some(tool) = self.tools.iter().find(|tool| !is_granted(&parent.tools, tool)) {
            return Err(ToolError::Refused(format!(
                "`{tool}` is not one of your tools, which are {}",
                json!(parent.tools)
            )));
        }
        self.schema.iter().try_for_each(usable_schema).map_err(|faults| ToolError::Refused(faults.to_string()))
    }

    /// The same for the same task on the same unit.
    fn key(&self, unit: &Unit) -> String {
        blob::sha256(self.identity(std::slice::from_ref(unit)).to_string().as_bytes())[..16].into()
    }

    fn identity(&self, units: &[Unit]) -> Value {
        // Pieces of one source have one name, and are told apart by how they start.
        let starts = units.iter().map(|unit| (&unit.name, unit.text.as_deref().map(|text| text::line(text, 200))));
        let starts: BTreeSet<_> = starts.collect();
        json!([text::line(&self.task, usize::MAX).to_lowercase(), starts, self.tools, self.schema])
    }

    fn hand_out(
        &self,
        cx: &mut AttemptContext<'_>,
        units: &[Unit],
        research: &ResearchContext,
        spare: usize,
    ) -> Delegation {
        let topics: String =
            units.iter().filter(|unit| unit.text.is_none()).map(|unit| format!("\n- {}", unit.name)).collect();
        let mut instruction = self.task.trim().to_owned();
        if !topics.is_empty() {
            instruction += &format!("\n\nDo this for:{topics}");
        }
        if self.schema.is_none() {
            instruction +=
                "\n\nFor each source that you use, give its exact name and a short quotation from it, word for word.";
        }
        let mut source = |Unit { name, text }: &Unit| {
            let text_bytes = text.as_ref().map(|text| text.len() as u64);
            let content = cx.store.keep(text.clone()?.into(), 0);
            Some(File::new(name.clone(), content, text_bytes))
        };
        let sources: Vec<File> = units.iter().filter_map(&mut source).collect();
        let step = Step {
            schema: Some(self.schema.clone().unwrap_or_else(usual_schema)),
            tools: self.tools.clone(),
            most_bytes: Some(answer_bytes(
                &research.subagents,
                if units.is_empty() { research.subagents.group as usize } else { units.len() },
            ) as u64),
            ..Step::new(Action::Instruction(instruction))
        };
        new_delegation(
            cx,
            &self.identity(units),
            &DelegatedTask { step, sources },
            units.iter().map(|unit| unit.name.clone()).collect(),
            spare,
        )
    }
}

/// Whether it has the tool, and may go a level deeper.
pub fn can_delegate(cx: &AttemptContext<'_>) -> bool {
    cx.assignment.step.has_tool("delegate")
        && cx.assignment.research.as_ref().is_some_and(|it| it.depth < it.subagents.max_depth)
}
