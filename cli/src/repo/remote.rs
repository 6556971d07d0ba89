//! Which repository on GitHub a remote is.

use reqwest::Url;

use crate::services::github;

/// OWNER/NAME, from any of the ways to write a remote on GitHub.
pub fn repository_of(remote: &str) -> Option<String> {
    let url = Url::parse(&if remote.contains("://") {
        remote.into()
    } else {
        format!("ssh://{}", remote.replacen(':', "/", 1))
    })
    .ok()?;
    let path = url.path().trim_matches('/').trim_end_matches(".git");
    github::serves(url.host_str()?).then(|| path.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_remote_is_read_in_each_of_its_forms() {
        for remote in
            ["git@github.com:o/r.git", "https://user:secret@github.com/o/r/", "ssh://git@ssh.github.com:443/o/r.git"]
        {
            assert_eq!(super::repository_of(remote).as_deref(), Some("o/r"), "{remote}");
        }
        assert_eq!(["git@gitlab.com:o/r.git", "/srv/o/r.git"].map(super::repository_of), [None, None]);
    }
}
