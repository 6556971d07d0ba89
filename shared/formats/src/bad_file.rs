//! What can be wrong with a file of any format.

/// The text goes after the file's name, or after "it".
#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error("is empty (0 bytes); copy or download it again")]
    Empty,
    #[error("is encrypted; save a copy without a password")]
    Encrypted,
    #[error("is cut short; copy or download it again")]
    Truncated,
    #[error("is damaged ({0}); save or export it again")]
    Damaged(String),
    #[error("unpacks to more than the limit of {most_gib} GiB; split it")]
    UnpacksTooLarge { most_gib: u64 },
}

impl BadFile {
    /// A library's words can quote the file, so they are kept to one short line.
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(muster_types::text::line(&cause.to_string(), 200))
    }
}
