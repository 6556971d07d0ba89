//! `--from`: telling where a task is, and reading it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_jobfile::settings::Settings;
use muster_types::limits;
use muster_worker::Fetcher;
use reqwest::Url;

use crate::{
    exit::Exit,
    files,
    services::{Spec, figma, github, github::GitHub, linear, notion},
};

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
enum Place {
    Issue(String, u64),
    Linear(String),
    Notion(String),
    Figma(String, Option<String>),
    Page,
    File,
}

pub async fn read(from: &str, settings: &Settings) -> Result<Spec> {
    let reading = async {
        checked(match place(from)? {
            Place::Issue(repository, number) => GitHub::new(&repository)?.issue(number).await?,
            Place::Linear(id) => linear::ticket(&id).await?,
            Place::Notion(id) => notion::page(&id).await?,
            Place::Figma(key, node) => figma::design(&key, node.as_deref()).await?,
            Place::Page => {
                let page = Fetcher::new(&settings.fetch).fetch(from).await.map_err(|why| anyhow!(why))?;
                // The source is shown in a pull request, and the rest of the address may hold a secret.
                let source = Url::parse(from).map(|url| url.origin().ascii_serialization() + url.path())?;
                Spec { text: page.text, source }
            }
            Place::File => {
                ensure!(std::fs::metadata(from).context("it cannot be read")?.len() <= 4 * MOST_BYTES, too_long());
                let text = files::read_text(from.as_ref()).map_err(|why| anyhow!("it {why}"))?;
                Spec { text, source: from.rsplit('/').next().unwrap_or(from).into() }
            }
        })
    };
    reading.await.map_err(|error| Exit::BadInput.error(format!("--from {from}: {error:#}")))
}

pub fn checked(Spec { text, source }: Spec) -> Result<Spec> {
    ensure!(!text.trim().is_empty(), "it is empty");
    ensure!(text.len() as u64 <= MOST_BYTES, too_long());
    Ok(Spec { text: text.replace("\r\n", "\n").replace('\r', "\n").trim().into(), source })
}

fn too_long() -> String {
    format!("it is longer than the limit of {} for a task; name a part of it", limits::size(MOST_BYTES))
}

fn place(from: &str) -> Result<Place> {
    let Ok(url) = Url::parse(from.trim()) else { return Ok(Place::File) };
    let parts: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    let host = url.host_str().unwrap_or_default().trim_start_matches("www.");
    let is_notion =
        ["notion.so", "notion.site", "notion.com"].iter().any(|it| host == *it || host.ends_with(&format!(".{it}")));
    let asked = |key: &str| url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value.into_owned());
    // A page's name ends in its id. One that is open over a database has it in `p`.
    let notion_id = || {
        let name = asked("p").unwrap_or(parts.last()?.to_string()).replace('-', "");
        name.get(name.len().checked_sub(32)?..)
            .filter(|id| id.bytes().all(|it| it.is_ascii_hexdigit()))
            .map(String::from)
    };
    let issue = |owner: &str, name: &str, number: Option<&str>| {
        let number =
            number.and_then(|number| number.parse().ok()).context("write an issue as github:OWNER/NAME#NUMBER");
        number.map(|number| Place::Issue(format!("{owner}/{name}"), number))
    };
    Ok(match (url.scheme(), host, &parts[..]) {
        ("github", _, [owner, name]) => issue(owner, name, url.fragment())?,
        (_, _, [owner, name, "issues", number]) if github::serves(host) => issue(owner, name, Some(number))?,
        ("linear", _, [id]) | (_, "linear.app", [_, "issue", id, ..]) => Place::Linear((*id).into()),
        (scheme, ..) if scheme == "notion" || is_notion => Place::Notion(notion_id().context("it has no page's id")?),
        (_, "figma.com", [_, _, "branch", key, ..] | [_, key, ..]) | ("figma", _, [key]) => {
            Place::Figma((*key).into(), asked("node-id"))
        }
        ("http" | "https", ..) => Place::Page,
        _ if std::path::Path::new(from).exists() => Place::File,
        _ => bail!("give a file, a URL, github:OWNER/NAME#NUMBER, linear:ID, notion:ID or figma:KEY"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_as_people_copy_it_names_its_service() {
        let id = "0123456789abcdef0123456789abcdef";
        for (from, expected) in [
            ("https://github.com/o/r/issues/12#issuecomment-1", Place::Issue("o/r".into(), 12)),
            ("github:o/r#12", Place::Issue("o/r".into(), 12)),
            ("https://linear.app/team/issue/ENG-7/fix-it", Place::Linear("ENG-7".into())),
            (&format!("https://www.notion.so/team/A-face-{id}?pvs=4"), Place::Notion(id.into())),
            ("notion:01234567-89ab-cdef-0123-456789abcdef", Place::Notion(id.into())),
            ("https://www.figma.com/design/KEY/Name?node-id=1-2&t=x", Place::Figma("KEY".into(), Some("1-2".into()))),
            ("https://www.figma.com/design/KEY/branch/OTHER/Name", Place::Figma("OTHER".into(), None)),
            ("https://example.org/o/r/issues/12", Place::Page),
            ("docs/spec.md", Place::File),
        ] {
            assert_eq!(place(from).unwrap(), expected, "{from}");
        }
    }
}
