//! Sorting the files that were sent into inputs, assets and references.

use std::collections::BTreeSet;

use bytes::Bytes;
use muster_types::{
    blob::Blob,
    fault::{Faults, suggest},
    limits,
    pattern::{FileIndex, is_inside, normalise},
    spec::{File, NotText},
    template, text,
};

use super::{Objects, rows};
use crate::{
    job::{Against, Job},
    submission::Upload,
};

pub struct Material {
    /// The repository's files and then those that were sent, each in name order, and then any rows.
    pub files: Vec<File>,
    /// The bytes of each file, by the same positions.
    pub contents: Vec<Bytes>,
    pub assets: Vec<u32>,
    /// What `each.reads` selects.
    pub reads: Vec<u32>,
    pub warnings: Vec<String>,
}

/// `files` are the repository's, if the job has one. Its patterns then select among those, and not among the uploads.
pub fn sort(
    job: &mut Job,
    mut files: Vec<File>,
    mut uploads: Vec<Upload>,
    objects: &mut Objects,
) -> Result<Material, Faults> {
    uploads.sort_by(|a, b| a.name.cmp(&b.name));
    let first_sent = files.len();
    let mut contents = vec![Bytes::new(); files.len()];
    contents.extend(unpack(&mut uploads)?);
    files.extend(uploads.into_iter().zip(&contents[first_sent..]).map(|(upload, bytes)| File {
        name: upload.name,
        content: objects.add(bytes.clone()),
        text_bytes: text::decode(bytes, job.encoding()).ok().map(|text| text.len() as u64),
        executable: upload.executable,
        row: false,
        input: false,
    }));
    let [tracked, sent] = [&files[..first_sent], &files[first_sent..]]
        .map(|files| FileIndex::new(files.iter().map(|file| file.name.as_str())));
    let select = |against: Against, patterns: &[String]| -> BTreeSet<u32> {
        let (file_index, first) = if against == Against::Sent { (&sent, first_sent as u32) } else { (&tracked, 0) };
        patterns.iter().flat_map(|pattern| file_index.select(pattern)).map(|position| first + position).collect()
    };
    let mut faults = Faults::default();
    let has_exclusions = !job.exclude.is_empty();
    for (key, against, pattern) in job.patterns_mut() {
        let fault = match against {
            Against::Future if !is_inside(&normalise(pattern)) => {
                "is outside the job's folder; name files from that folder down".into()
            }
            Against::Future => continue,
            // The CLI does not send what is excluded, which may be all that one pattern matches.
            Against::Sent if has_exclusions && key.starts_with("files[") => continue,
            _ if faults.is_full() || !select(against, std::slice::from_ref(pattern)).is_empty() => continue,
            Against::Sent => "matches none of the files that were sent; send it, or correct the pattern".into(),
            Against::Tracked => {
                let remedy = suggest(pattern, tracked.names(), "paths start from `repo`");
                format!(
                    "matches no file in the repository's HEAD (commit a new one first; links are skipped); {remedy}"
                )
            }
        };
        faults.add(key, format!("`{pattern}` {fault}"));
    }
    faults.into_result()?;
    let own = if job.repo.is_some() { Against::Tracked } else { Against::Sent };
    let mut inputs = select(own, &job.files);
    let name = |position: &u32| files[*position as usize].name.as_str();
    if own == Against::Tracked {
        job.check_exclusions(inputs.iter().map(name))?;
    }
    let is_excluded = job.exclusions();
    inputs.retain(|position| !is_excluded(name(position)));
    if has_exclusions && inputs.is_empty() {
        return Err(Faults::one("exclude", "leaves none of `files`; narrow it"));
    }
    job.subtasks().for_each(|subtask| inputs.extend(select(own, &subtask.files)));
    let each = job.each.as_ref();
    let [assets, reads, tables] = [
        (Against::Sent, &job.assets[..]),
        (own, each.map_or(&[], |each| &each.reads)),
        (Against::Sent, each.map_or(&[], |each| each.rows.as_slice())),
    ]
    .map(|(against, patterns)| Vec::from_iter(select(against, patterns)));
    inputs.into_iter().for_each(|position| files[position as usize].input = true);
    let mut material = Material { files, contents, assets, reads, warnings: vec![] };
    for table in tables {
        material.add_rows(job, table as usize)?;
    }
    Ok(material)
}

impl Material {
    fn add_rows(&mut self, job: &Job, table: usize) -> Result<(), Faults> {
        let name = self.files[table].name.clone();
        let named = |error: rows::TableError| Faults::one("each.rows", format!("`{name}` {error}"));
        let format = rows::Format::of(&name).map_err(named)?;
        let text = text::decode(&self.contents[table], job.encoding())
            .map_err(|_| Faults::one("each.rows", NotText { name: name.clone(), encoding: job.encoding().name() }))?;
        let template =
            job.each.as_ref().and_then(|each| each.run.as_ref().or(each.instruction.as_ref())).unwrap_or(&job.task);
        let names: Vec<&str> = template::names(template).collect();
        let rows::Table { rows, warnings } = format.read(&name, &text, &names).map_err(named)?;
        self.warnings.extend(warnings);
        self.files.extend(rows.into_iter().zip(1..).map(|(row, number)| File {
            name: format!("{name}#{number}"),
            text_bytes: Some(row.len() as u64),
            content: Blob::Inline(row.into()),
            executable: false,
            row: true,
            input: true,
        }));
        Ok(())
    }
}

/// Takes out each upload's bytes. Workers write files under these names, so each must be a plain relative path.
fn unpack(uploads: &mut [Upload]) -> Result<Vec<Bytes>, Faults> {
    let refuse = |message: String| Err(Faults::one("files", message));
    if uploads.len() > limits::SUBTASKS {
        return refuse(format!("there are {}, and the limit is {}; split the job", uploads.len(), limits::SUBTASKS));
    } else if let Some(pair) = uploads.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return refuse(format!("`{}` was sent twice; send it once", pair[0].name));
    }
    let mut contents = vec![];
    let mut total = 0;
    for upload in uploads {
        let bytes = upload.take_bytes();
        let name = &upload.name;
        if *name != normalise(name)
            || name.starts_with('/')
            || name.contains('\0')
            || matches!(name.rsplit('/').next(), Some("." | ".."))
        {
            return refuse(format!("{name:?} is not a relative path in its shortest form; name it like src/main.py"));
        }
        let Some(bytes) = bytes else {
            return refuse(format!("`{name}` has no contents; give either `text` or valid `base64`"));
        };
        total += bytes.len() as u64;
        if let Some(message) = limits::past_material(name, bytes.len() as u64, total) {
            return refuse(message);
        }
        contents.push(bytes);
    }
    Ok(contents)
}
