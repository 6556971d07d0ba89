//! Sorting the files that were sent into inputs, assets and references.

use std::collections::BTreeSet;

use bytes::Bytes;
use muster_shared::{
    api::Upload,
    blob::Blob,
    fault::Faults,
    job::Job,
    limits,
    pattern::{Catalogue, normalise},
    setup::{File, not_text},
    text,
};

use super::{Objects, rows};

pub struct Material {
    /// The files in name order, then any rows.
    pub files: Vec<File>,
    /// The bytes of each file, by the same positions.
    pub contents: Vec<Bytes>,
    pub assets: Vec<u32>,
    /// What `each.reads` selects.
    pub reads: Vec<u32>,
}

pub fn sort(job: &mut Job, mut uploads: Vec<Upload>, objects: &mut Objects) -> Result<Material, Faults> {
    uploads.sort_by(|a, b| a.name.cmp(&b.name));
    let contents = unpack(&mut uploads)?;
    let catalogue = Catalogue::new(uploads.iter().map(|upload| upload.name.as_str()));
    let mut faults = Faults::default();
    for (key, pattern) in job.patterns_mut() {
        if catalogue.select(pattern).is_empty() {
            faults.add(
                key,
                format!("`{pattern}` matches none of the files that were sent; send it, or correct the pattern"),
            );
        }
    }
    faults.into_result()?;
    let select =
        |patterns: &[String]| patterns.iter().flat_map(|pattern| catalogue.select(pattern)).collect::<BTreeSet<u32>>();
    let mut inputs = select(&job.files);
    job.subtasks().for_each(|subtask| inputs.extend(select(&subtask.files)));
    let files = uploads.iter().zip(&contents).zip(0..).map(|((upload, bytes), position)| File {
        name: upload.name.clone(),
        content: objects.add(bytes.clone()),
        text_bytes: text::decode(bytes, job.encoding()).ok().map(|text| text.len() as u64),
        executable: upload.executable,
        row: false,
        input: inputs.contains(&position),
    });
    let mut material =
        Material { files: files.collect(), contents, assets: select(&job.assets).into_iter().collect(), reads: vec![] };
    if let Some(each) = &job.each {
        material.reads = select(&each.reads).into_iter().collect();
        for table in each.rows.iter().flat_map(|pattern| catalogue.select(pattern)) {
            material.add_rows(job, table as usize).map_err(|message| Faults::one("each.rows", message))?;
        }
    }
    Ok(material)
}

impl Material {
    fn add_rows(&mut self, job: &Job, table: usize) -> Result<(), String> {
        let name = self.files[table].name.clone();
        let named = |message: String| format!("`{name}` {message}");
        let read = rows::reader(&name).map_err(named)?;
        let text = text::decode(&self.contents[table], job.encoding()).map_err(|_| not_text(&name, job))?;
        let rows = read(&text).map_err(named)?;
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
    let (mut contents, mut total) = (vec![], 0);
    for upload in uploads {
        let (bytes, name) = (upload.take_bytes(), &upload.name);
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
