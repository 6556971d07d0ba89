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
use muster_formats::{
    documents::{
        Content, Kind, {self},
    },
    tables,
};
use muster_jobfile::job::{Html, Job, TableChoice};
use muster_service::isolated::{
    Stopped, Task, {self},
};
use muster_types::spec::{Attachment, encoding};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct DocumentTask {
    kind: Kind,
    source: OsString,
    target: OsString,
    encoding: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct TableTask {
    is_parquet: bool,
    sheet: Option<String>,
    source: OsString,
    target: OsString,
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
    const MOST_BYTES: u64 = 2 << 30;
    type Output = Outcome;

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
    const MOST_BYTES: u64 = 2 << 30;
    type Output = Outcome;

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
pub fn unsupported(name: &str) -> Option<String> {
    let extension = name.rsplit_once('.')?.1.to_ascii_lowercase();
    let instead = match extension.as_str() {
        "tif" | "tiff" | "bmp" | "heic" | "avif" => "PNG, JPEG or PDF",
        "xls" | "xlsb" | "ods" | "numbers" => ".xlsx",
        "ppt" | "odp" | "pages" => "PDF",
        _ => return None,
    };
    Some(format!("muster reads no .{extension} file; save it as {instead}"))
}

/// `None` for a file that a model is given as it is.
pub fn document_kind(job: &Job, name: &str) -> Option<Kind> {
    Kind::of(name).filter(|kind| *kind != Kind::Html || job.html == Some(Html::Text))
}

pub async fn document(job: &Job, kind: Kind, source: &Path, target: &Path) -> Result<Outcome> {
    let task = DocumentTask { kind, source: source.into(), target: target.into(), encoding: job.encoding.clone() };
    outcome_of(&task, |stopped| format!("its parser {stopped}; open it and save a new copy, or split it")).await
}

/// `None` for a table that is text already.
pub async fn table(table: &TableChoice<'_>, name: &str, source: &Path, target: &Path) -> Result<Option<Outcome>> {
    let is_parquet = name.to_ascii_lowercase().ends_with(".parquet");
    if !is_parquet && Kind::of(name) != Some(Kind::Xlsx) {
        return Ok(None);
    }
    let task =
        TableTask { is_parquet, sheet: table.sheet.map(Into::into), source: source.into(), target: target.into() };
    outcome_of(&task, |stopped| format!("cannot be read, since its parser {stopped}; save it as .csv")).await.map(Some)
}

async fn outcome_of(task: &impl Task<Output = Outcome>, reason: impl FnOnce(Stopped) -> String) -> Result<Outcome> {
    match isolated::run(task).await {
        Err(stopped @ Stopped::NotStarted(_)) => anyhow::bail!("the reader of documents {stopped}"),
        ended => Ok(ended.unwrap_or_else(|stopped| Outcome::Unreadable(reason(stopped)))),
    }
}
