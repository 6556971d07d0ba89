//! Making text of documents, and of tables that are not text. Each is read in a child process, since parsers panic or run
//! away on odd files.

use std::{
    ffi::OsString,
    fs,
    io::{BufWriter, Write},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use muster_jobfile::{
    job::{Html, Job, TableChoice},
    submission::{Converted, Upload},
};
use muster_service::isolated::{
    Stopped, Task, {self},
};
use muster_types::{
    fault::Faults,
    pattern::Pattern,
    spec::{Attachment, encoding},
};
use serde::{Deserialize, Serialize};

use crate::{
    documents,
    documents::{Content, Kind},
    tables,
};

/// The most memory that one conversion may take, on a machine that can spare it.
pub const MOST_BYTES: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
pub struct DocumentTask {
    kind: Kind,
    source: OsString,
    target: OsString,
    encoding: Option<String>,
    most_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TableTask {
    is_parquet: bool,
    sheet: Option<String>,
    source: OsString,
    target: OsString,
    most_bytes: u64,
}

/// What became of a file. A warning follows the file's name.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// The text is in the target.
    Text {
        warnings: Vec<String>,
    },
    Attachment(Attachment),
    Unreadable(String),
}

impl Task for DocumentTask {
    const ARGUMENT: &str = "--isolated-document";
    const MOST_TIME: Duration = Duration::from_secs(120);
    const MOST_BYTES: u64 = MOST_BYTES;
    type Output = Outcome;

    fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    fn perform(self) -> Outcome {
        let convert = || {
            let document = documents::read(self.kind, &fs::read(&self.source)?, encoding(self.encoding.as_deref()))?;
            match document.content {
                Content::Text(text) => fs::write(&self.target, text)?,
                Content::Attachment(attachment) => return Ok(Outcome::Attachment(attachment)),
            }
            anyhow::Ok(Outcome::Text { warnings: document.warnings })
        };
        convert().unwrap_or_else(|error| Outcome::Unreadable(error.to_string()))
    }
}

impl Task for TableTask {
    const ARGUMENT: &str = "--isolated-table";
    const MOST_TIME: Duration = Duration::from_secs(900);
    const MOST_BYTES: u64 = MOST_BYTES;
    type Output = Outcome;

    fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    fn perform(self) -> Outcome {
        let convert = || {
            let source = Path::new(&self.source);
            let mut out = BufWriter::new(fs::File::create(&self.target)?);
            let warnings = match self.is_parquet {
                true => tables::parquet_to_json_lines(source, &mut out).map(|()| vec![])?,
                false => tables::sheet_to_csv(source, self.sheet.as_deref(), &mut out)?,
            };
            out.flush()?;
            anyhow::Ok(Outcome::Text { warnings })
        };
        convert().unwrap_or_else(|error| Outcome::Unreadable(error.to_string()))
    }
}

/// Why a model cannot be given a file of a common format that muster has no reader for.
fn unsupported(name: &str) -> Option<String> {
    let extension = name.rsplit_once('.')?.1.to_ascii_lowercase();
    let instead = match extension.as_str() {
        "tif" | "tiff" | "bmp" | "heic" | "avif" => "PNG, JPEG or PDF",
        "xls" | "xlsb" | "ods" | "numbers" => ".xlsx",
        "ppt" | "odp" | "pages" => "PDF",
        _ => return None,
    };
    Some(format!("muster reads no .{extension} file; save it as {instead}"))
}

/// The job's table, if that is the file of this name.
pub fn table_named<'a>(job: &'a Job, name: &str) -> Option<TableChoice<'a>> {
    job.table().filter(|table| table.name == name || Pattern::new(table.name).matches(name))
}

/// One of a job's files, on this machine.
pub struct Original<'a> {
    pub job: &'a Job,
    pub name: &'a str,
    pub path: &'a Path,
    /// Whether a model may be shown it, and it is not only for commands.
    pub is_for_a_model: bool,
}

impl Original<'_> {
    /// `None` for a file that a model is given as it is.
    fn document_kind(&self) -> Option<Kind> {
        Kind::of(self.name)
            .filter(|kind| self.is_for_a_model && (*kind != Kind::Html || self.job.html == Some(Html::Text)))
    }

    /// If not, `convert` has nothing to say of it.
    pub fn needs_converting(&self) -> bool {
        let is_unsupported = self.is_for_a_model && unsupported(self.name).is_some();
        table_named(self.job, self.name).is_some() || self.document_kind().is_some() || is_unsupported
    }

    /// Writes its text to `target`. `None` for a file that needs no converting.
    ///
    /// A table that cannot be read stops the job, and a document fails alone.
    pub async fn convert(&self, target: &Path, most_bytes: u64) -> Result<Option<Outcome>> {
        let Self { job, name, path, is_for_a_model } = *self;
        let (source, target) = (path.into(), target.into());
        if let Some(table) = table_named(job, name) {
            let is_parquet = name.to_ascii_lowercase().ends_with(".parquet");
            if !is_parquet && Kind::of(name) != Some(Kind::Xlsx) {
                return Ok(None);
            }
            let task = TableTask { is_parquet, sheet: table.sheet.map(Into::into), source, target, most_bytes };
            let reason = |stopped| format!("cannot be read, since its parser {stopped}; save it as .csv");
            match outcome_of(&task, reason).await? {
                Outcome::Unreadable(reason) => Err(Faults::one(table.key, format!("`{name}` {reason}")).into()),
                outcome => Ok(Some(outcome)),
            }
        } else if let Some(kind) = self.document_kind() {
            let task = DocumentTask { kind, source, target, encoding: job.encoding.clone(), most_bytes };
            let reason = |stopped| format!("its parser {stopped}; open it and save a new copy, or split it");
            outcome_of(&task, reason).await.map(Some)
        } else {
            Ok(unsupported(name).filter(|_| is_for_a_model).map(Outcome::Unreadable))
        }
    }
}

impl Outcome {
    /// As a submission gives it, with warnings about the file `name`. `text` makes an upload of the target.
    pub fn into_converted(
        self,
        name: &str,
        text: impl FnOnce() -> std::io::Result<Upload>,
    ) -> Result<(Converted, Vec<String>)> {
        Ok(match self {
            Self::Text { warnings } => {
                let named = warnings.iter().map(|warning| format!("`{name}` {warning}."));
                (Converted::Text(Box::new(text()?)), named.collect())
            }
            Self::Attachment(attachment) => (Converted::Attachment(attachment), vec![]),
            Self::Unreadable(reason) => (Converted::Unreadable(reason), vec![]),
        })
    }
}

async fn outcome_of(task: &impl Task<Output = Outcome>, reason: impl FnOnce(Stopped) -> String) -> Result<Outcome> {
    match isolated::run(task).await {
        Err(stopped @ Stopped::NotStarted(_)) => anyhow::bail!("the reader of documents {stopped}"),
        ended => Ok(ended.unwrap_or_else(|stopped| Outcome::Unreadable(reason(stopped)))),
    }
}
