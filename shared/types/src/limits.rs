//! The limits on what a job may bring. Input past one is refused before any work starts.

const MIB: u64 = 1 << 20;

/// The size of a job or settings file.
pub const DOCUMENT_BYTES: u64 = 32 * MIB;
/// How deep a job, with its schemas, may nest.
pub const NESTING: usize = 64;
/// The rows of one job, with the records that its steps make.
pub const ROWS: usize = 5_000_000;
/// The subtasks of one plan, and the files of one job.
pub const SUBTASKS: usize = 250_000;
/// The dependencies and file assignments of one plan, added up.
pub const LINKS: usize = 5_000_000;
/// The pools that one plan names.
pub const POOLS: usize = 64;
/// One input file, or one result.
pub const VALUE_BYTES: u64 = 256 * MIB;
/// All the files of one job.
pub const MATERIAL_BYTES: u64 = 64 << 30;
/// A table of rows, which is never in memory whole.
pub const TABLE_BYTES: u64 = 4 << 30;
/// The files of a repository at HEAD.
pub const REPOSITORY_BYTES: u64 = 4 << 30;
/// One HTTP request.
pub const REQUEST_BYTES: u64 = 1 << 30;
/// An object is stored in chunks of this size: half of NATS's default `max_payload`, since a read gives Base64.
pub const CHUNK_BYTES: usize = 512 << 10;

/// Writes a size the way the manual states limits.
pub fn size(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(MIB))
}

/// Says which limit a file of `bytes` passes, when it brings the job's material to `total`.
pub fn past_material(name: &str, bytes: u64, total: u64, is_table: bool) -> Option<String> {
    let most = if is_table { TABLE_BYTES } else { VALUE_BYTES };
    if bytes > most {
        return Some(format!("`{name}` is {}, and the limit for a file is {}; split it", size(bytes), size(most)));
    }
    (total > MATERIAL_BYTES)
        .then(|| format!("the files pass the limit of {} for one job; split the job", size(MATERIAL_BYTES)))
}

/// Says which limit a repository passes with this many files, of `bytes` in all.
pub fn past_repository(files: usize, bytes: u64) -> Option<String> {
    if files > SUBTASKS {
        return Some(format!("it has {files} files, and the limit is {SUBTASKS}; name a folder within it"));
    }
    (bytes > REPOSITORY_BYTES).then(|| {
        format!(
            "its files come to {}, and the limit is {}; use a smaller repository",
            size(bytes),
            size(REPOSITORY_BYTES)
        )
    })
}

/// A share of `count`, rounded down.
pub fn tolerated(share: f64, count: usize) -> usize {
    // In binary, 0.29 × 100 falls just short of 29.
    (share * count as f64 + 1e-7) as usize
}
