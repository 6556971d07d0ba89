//! Sorting the files that were sent into inputs, assets and references.

use std::collections::{BTreeSet, HashSet};

use encoding_rs::Encoding;
use muster_types::{
    blob::Blob,
    fault::{Faults, suggest},
    limits,
    pattern::{FileIndex, S3, is_inside, normalise},
    spec::{Conversion, File},
    text,
};

use super::Objects;
use crate::{
    job::{Against, Job},
    submission::{Converted, Upload},
};

pub struct Material {
    /// The repository's files and then those that were sent, each in name order.
    pub files: Vec<File>,
    /// The positions of those that hold only white space.
    pub blank: HashSet<u32>,
    pub assets: Vec<u32>,
    /// What the `reads` of the job's `each`, or of each of its steps, selects.
    pub reads: Vec<Vec<u32>>,
    pub table: Option<u32>,
}

/// `files` are the repository's, if the job has one. Its patterns then select among those, and not among the uploads.
pub fn sort(
    job: &mut Job,
    mut files: Vec<File>,
    matching: Option<&HashSet<String>>,
    mut uploads: Vec<Upload>,
    objects: &mut Objects,
) -> Result<Material, Faults> {
    uploads.sort_by(|a, b| a.name.cmp(&b.name));
    let first_sent = files.len();
    check_uploads(&uploads)?;
    let mut blank = HashSet::new();
    let mut total = 0;
    for upload in uploads {
        let (file, is_blank) = receive(upload, job.encoding(), objects)?;
        total += file.content.size();
        let is_table = job.table().is_some_and(|table| normalise(table.name) == file.name);
        if let Some(message) = limits::past_material(&file.name, file.content.size(), total, is_table) {
            return Err(Faults::one("files", message));
        }
        blank.extend(is_blank.then_some(files.len() as u32));
        files.push(file);
    }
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
    if let Some(matching) = matching {
        let selected = text::count(inputs.len(), "file");
        inputs.retain(|position| matching.contains(name(position)));
        if inputs.is_empty() {
            let why = format!(
                "of the {selected} that `files` names, none matches at HEAD; the work is done, or the expression is wrong"
            );
            return Err(Faults::one("containing", why));
        }
    }
    job.subtasks().for_each(|subtask| inputs.extend(select(own, &subtask.files)));
    let assets = Vec::from_iter(select(Against::Sent, &job.assets));
    let all_each = job.each.iter().map(Some).chain(job.steps.iter().map(|step| step.each.as_ref()));
    let reads = all_each.map(|each| Vec::from_iter(select(own, each.map_or(&[], |each| &each.reads)))).collect();
    let table = match job.table().map(|table| (Vec::from_iter(select(Against::Sent, &[table.name.into()])), table)) {
        Some((found, table)) if found.len() > 1 => {
            let why =
                format!("`{}` matches {} files; name one table, or put their rows together", table.name, found.len());
            return Err(Faults::one(table.key, why));
        }
        found => found.and_then(|(found, _)| found.first().copied()),
    };
    inputs.into_iter().for_each(|position| files[position as usize].input = true);
    Ok(Material { files, blank, assets, reads, table })
}

/// Workers write files under these names, so each must be a plain relative path.
fn check_uploads(uploads: &[Upload]) -> Result<(), Faults> {
    let refuse = |message: String| Err(Faults::one("files", message));
    let is_plain = |name: &str| {
        name == normalise(name)
            && !name.starts_with('/')
            && !name.contains('\0')
            && !name.starts_with(&format!("{S3}.."))
            && !matches!(name.rsplit('/').next(), Some("." | ".."))
    };
    if uploads.len() > limits::SUBTASKS {
        refuse(format!("there are {}, and the limit is {}; split the job", uploads.len(), limits::SUBTASKS))
    } else if let Some(pair) = uploads.windows(2).find(|pair| pair[0].name == pair[1].name) {
        refuse(format!("`{}` was sent twice; send it once", pair[0].name))
    } else if let Some(Upload { name, .. }) = uploads.iter().find(|upload| !is_plain(&upload.name)) {
        refuse(format!("{name:?} is not a relative path in its shortest form; name it like src/main.py"))
    } else {
        Ok(())
    }
}

/// The file, and whether it holds only white space.
pub fn receive(mut upload: Upload, encoding: &'static Encoding, objects: &mut Objects) -> Result<(File, bool), Faults> {
    let (content, text_bytes, mut is_blank) = match (upload.take_bytes(), upload.stored.take()) {
        (Some(bytes), None) => {
            let text = text::decode(&bytes, encoding).ok();
            let is_blank = text.as_ref().is_some_and(|text| text.trim().is_empty());
            (objects.add(bytes.clone()), text.map(|text| text.len() as u64), is_blank)
        }
        (None, Some(stored)) => (Blob::Object(stored.object(objects.uploader())), stored.text_bytes, stored.is_blank),
        _ => {
            return Err(Faults::one(
                "files",
                format!("`{}` has no contents; give either `text` or valid `base64`", upload.name),
            ));
        }
    };
    let mut file = File { executable: upload.executable, ..File::new(upload.name, content, text_bytes) };
    let Some(converted) = upload.converted else { return Ok((file, is_blank)) };
    let conversion = match converted {
        Converted::Text(text) => {
            let (text, is_text_blank) = receive(*text, encoding_rs::UTF_8, objects)?;
            file.text_bytes = text.text_bytes;
            is_blank = is_text_blank;
            Conversion::Text(text.content)
        }
        Converted::Attachment(attachment) => {
            file.text_bytes = Some(attachment.usual_bytes());
            Conversion::Attachment(attachment)
        }
        Converted::Unreadable(reason) => {
            file.text_bytes = None;
            Conversion::Unreadable(text::line(&reason, 600))
        }
    };
    file.conversion = Some(Box::new(conversion));
    Ok((file, is_blank))
}
