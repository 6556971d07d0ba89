//! Making uploads of a job's files: fetching those in S3, and converting those that are not text.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_formats::convert::{MOST_BYTES, Original, Outcome, table_named};
use muster_jobfile::{job::Job, submission::Upload};
use muster_types::{fault::Faults, limits};

use crate::{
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

impl LocalFile {
    fn original<'a>(&'a self, job: &'a Job) -> Original<'a> {
        Original { job, name: &self.name, path: &self.path, is_for_a_model: self.is_for_a_model }
    }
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
    let targets =
        files.iter().map(|file| file.original(job).needs_converting().then(|| outbox.scratch_file()).transpose());
    let targets: Vec<Option<PathBuf>> = targets.collect::<Result<_>>()?;
    let at_once = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CONVERSIONS_AT_ONCE);
    let conversions = stream::iter(files.iter().zip(&targets))
        .map(|(file, target)| convert_file(file.original(job), target.as_deref()));
    let mut conversions = conversions.buffered(at_once);
    let bar = progress::bar("Reading {bar:20} {human_pos} of {human_len} files", files.len() as u64);
    let mut material = Material { uploads: vec![], warnings: vec![] };
    for (LocalFile { name, path, executable, .. }, target) in files.iter().zip(&targets) {
        let mut upload =
            outbox.add(name.clone(), path, *executable, job.encoding()).map_err(|error| cannot_read(name, error))?;
        if let Some((outcome, target)) = conversions.try_next().await?.flatten().zip(target.as_ref()) {
            let text = || outbox.add(name.clone(), target, false, encoding_rs::UTF_8);
            let (converted, warnings) = outcome.into_converted(name, text)?;
            upload.converted = Some(converted);
            material.warnings.extend(warnings);
        }
        material.uploads.push(upload);
        bar.inc(1);
    }
    let more = material.warnings.len().saturating_sub(MOST_WARNINGS);
    material.warnings.truncate(MOST_WARNINGS);
    material.warnings.extend((more > 0).then(|| format!("There are {more} more warnings about single files.")));
    Ok(material)
}

async fn convert_file(file: Original<'_>, target: Option<&Path>) -> Result<Option<Outcome>> {
    let Some(target) = target else { return Ok(None) };
    file.convert(target, MOST_BYTES).await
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
