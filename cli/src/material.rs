//! Making uploads of a job's files: fetching those in S3, and converting those that are not text.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_jobfile::{
    job::{Job, TableChoice},
    submission::{Converted, Upload},
};
use muster_types::{fault::Faults, limits, pattern::Pattern};

use crate::{
    convert::{
        Outcome, {self},
    },
    files::{
        FoundFile, Place, {self},
    },
    outbox::Outbox,
    output::progress,
};

const DOWNLOADS_AT_ONCE: usize = 16;
/// Each may take a core and much memory.
const MOST_CONVERSIONS_AT_ONCE: usize = 4;
/// Of those about single files.
const MOST_WARNINGS: usize = 10;

pub struct Material {
    pub uploads: Vec<Upload>,
    pub warnings: Vec<String>,
}

/// A file that is on this machine.
struct LocalFile {
    name: String,
    path: PathBuf,
    executable: bool,
    is_for_a_model: bool,
}

pub async fn gather(job: &mut Job, base: &Path, outbox: &mut Outbox) -> Result<Material, Faults> {
    let found = files::find(job, base).await?;
    read(job, found, outbox).await.map_err(|error| {
        error.downcast().unwrap_or_else(|error: anyhow::Error| Faults::one("files", format!("{error:#}")))
    })
}

fn cannot_read(name: &str, error: std::io::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot read `{name}`: {error}; mend that, or leave it out")
}

async fn read(job: &Job, found: BTreeMap<String, FoundFile>, outbox: &mut Outbox) -> Result<Material> {
    let files = fetch(job, found, outbox).await?;
    let targets = files.iter().map(|file| needs_reading(job, file).then(|| outbox.scratch_file()).transpose());
    let targets: Vec<Option<PathBuf>> = targets.collect::<Result<_>>()?;
    let at_once = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CONVERSIONS_AT_ONCE);
    let conversions =
        stream::iter(files.iter().zip(&targets)).map(|(file, target)| convert_file(job, file, target.as_deref()));
    let mut conversions = conversions.buffered(at_once);
    let bar = progress::bar("Reading {bar:20} {human_pos} of {human_len} files", files.len() as u64);
    let mut material = Material { uploads: vec![], warnings: vec![] };
    for (LocalFile { name, path, executable, is_for_a_model }, target) in files.iter().zip(&targets) {
        let mut upload =
            outbox.add(name.clone(), path, *executable, job.encoding()).map_err(|error| cannot_read(name, error))?;
        upload.converted = match conversions.try_next().await?.flatten().zip(target.as_ref()) {
            Some((Outcome::Text { warnings }, target)) => {
                material.warnings.extend(warnings.iter().map(|warning| format!("`{name}` {warning}.")));
                Some(Converted::Text(Box::new(outbox.add(name.clone(), target, false, encoding_rs::UTF_8)?)))
            }
            Some((Outcome::Attachment(attachment), _)) => Some(Converted::Attachment(attachment)),
            Some((Outcome::Unreadable(reason), _)) => Some(Converted::Unreadable(reason)),
            None => {
                convert::unsupported(name).filter(|_| *is_for_a_model && target.is_none()).map(Converted::Unreadable)
            }
        };
        material.uploads.push(upload);
        bar.inc(1);
    }
    let more = material.warnings.len().saturating_sub(MOST_WARNINGS);
    material.warnings.truncate(MOST_WARNINGS);
    material.warnings.extend((more > 0).then(|| format!("There are {more} more warnings about single files.")));
    Ok(material)
}

fn table_named<'a>(job: &'a Job, name: &str) -> Option<TableChoice<'a>> {
    job.table().filter(|table| table.name == name || Pattern::new(table.name).matches(name))
}

fn needs_reading(job: &Job, file: &LocalFile) -> bool {
    table_named(job, &file.name).is_some() || file.is_for_a_model && convert::document_kind(job, &file.name).is_some()
}

/// A table that cannot be read stops the job, and a document fails alone.
async fn convert_file(
    job: &Job,
    LocalFile { name, path, .. }: &LocalFile,
    target: Option<&Path>,
) -> Result<Option<Outcome>> {
    match (target, table_named(job, name), convert::document_kind(job, name)) {
        (Some(target), Some(table), _) => match convert::table(&table, name, path, target).await? {
            Some(Outcome::Unreadable(reason)) => Err(Faults::one(table.key, format!("`{name}` {reason}")).into()),
            outcome => Ok(outcome),
        },
        (Some(target), None, Some(kind)) => convert::document(job, kind, path, target).await.map(Some),
        _ => Ok(None),
    }
}

/// Sizes come first, so that too much is refused before any of it is read.
async fn fetch(job: &Job, found: BTreeMap<String, FoundFile>, outbox: &mut Outbox) -> Result<Vec<LocalFile>> {
    let mut total = 0;
    let mut files = vec![];
    let mut downloads = vec![];
    for (name, FoundFile { place, is_for_a_model }) in found {
        let (path, size, executable) = match place {
            Place::Disk(path) => {
                let metadata = path.metadata().map_err(|error| cannot_read(&name, error))?;
                (path, metadata.len(), metadata.permissions().mode() & 0o100 != 0)
            }
            Place::S3 { bucket, size } => {
                downloads.push((bucket, files.len()));
                (outbox.scratch_file()?, size, false)
            }
        };
        total += size;
        if let Some(message) = limits::past_material(&name, size, total, table_named(job, &name).is_some()) {
            anyhow::bail!(message);
        }
        files.push(LocalFile { name, path, executable, is_for_a_model });
    }
    let bar = progress::bar("Fetching {bar:20} {human_pos} of {human_len} files", downloads.len() as u64);
    let downloads =
        stream::iter(&downloads).map(|(bucket, index)| bucket.download(&files[*index].name, &files[*index].path));
    downloads.buffer_unordered(DOWNLOADS_AT_ONCE).inspect(|_| bar.inc(1)).try_collect::<()>().await?;
    Ok(files)
}
