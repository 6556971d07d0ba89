//! What one model's server has been found to accept.

use std::collections::{BTreeSet, HashMap};

use muster_jobfile::settings::{OutputCap, StructuredOutput};
use muster_types::{blob::sha256, ids::RunId};
use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct Dialect {
    /// The best way to ask for JSON that it has not refused.
    pub format: StructuredOutput,
    /// The same for single schemas, by their hashes.
    pub refused_schemas: HashMap<String, StructuredOutput>,
    pub refused_fields: BTreeSet<String>,
    pub output_cap: Option<OutputCap>,
    pub most_output: Option<u64>,
    pub takes_tools_through_responses: bool,
    pub needs_reasoning_field: bool,
    /// The most by which an answer has passed its cap. Some servers leave thinking out of that.
    pub overshoot: u64,
    /// The last run whose default cap the model spent on thinking.
    pub thinks_at_length_in: Option<RunId>,
    pub reach: Reach,
}

impl Dialect {
    pub fn format_for(&self, schema: &Value) -> StructuredOutput {
        let refused = (!self.refused_schemas.is_empty()).then(|| self.refused_schemas.get(&hash(schema))).flatten();
        refused.map_or(self.format, |format| self.format.min(*format))
    }
}

pub(crate) fn hash(schema: &Value) -> String {
    sha256(schema.to_string().as_bytes())
}

/// What tests have shown of a model's context.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reach {
    /// The bytes of the largest prompt that was read whole.
    pub whole_bytes: u64,
    /// The count that a prompt was cut to.
    pub cut_to: Option<u64>,
    /// Whether its count has shown that it reads images, and PDFs.
    pub reads_images: bool,
    pub reads_pdfs: bool,
}
