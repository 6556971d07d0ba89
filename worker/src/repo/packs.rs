//! A worker's copy of the pack of a large repository. It outlasts a run, so that the next one fetches only its own bundle.

use std::{fs, path::Path};

use anyhow::Result;
use muster_git::Git;
use muster_types::{blob::Object, code::Base, ids::RunId};
use tempfile::TempDir;

use crate::backend::Backend;

const PACKS: &str = "objects/pack";

pub struct Pack(TempDir);

/// Makes the bare repository `git` in the folder of `git`.
pub async fn init_bare(git: &Git, base: &Base) -> Result<()> {
    let format = if base.commit.len() == 40 { "--object-format=sha1" } else { "--object-format=sha256" };
    let init = ["init", "-q", "--bare", "--template=", format, "git"];
    git.clone().with("GIT_DEFAULT_REF_FORMAT", "files").run(&init).await.map(drop)
}

impl Pack {
    pub async fn fetch(home: &Path, backend: &dyn Backend, base: &Base, object: &Object) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("pack-").tempdir_in(home)?;
        let git = Git::isolated(folder.path());
        init_bare(&git, base).await?;
        let git = git.with("GIT_DIR", folder.path().join("git")).configured("core.fsync", "none");
        git.index_pack(backend.get_chunks(&RunId::repositories(), object)).await?;
        Ok(Self(folder))
    }

    pub fn has_vanished(&self) -> bool {
        fs::read_dir(self.0.path().join("git").join(PACKS)).map_or(true, |mut files| files.next().is_none())
    }

    /// Gives a bare repository its objects, with no copy.
    pub fn link_into(&self, repository: &Path) -> Result<()> {
        for file in fs::read_dir(self.0.path().join("git").join(PACKS))? {
            let file = file?;
            fs::hard_link(file.path(), repository.join(PACKS).join(file.file_name()))?;
        }
        Ok(())
    }
}
