//! A Notion page as text, from its tree of blocks.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use muster_types::text;
use serde_json::Value;

use super::{Access, Service, Spec, items, words};

const ACCESS: Access = Access {
    name: "Notion",
    url: "https://api.notion.com",
    variable: "NOTION_TOKEN",
    header: ("authorization", "Bearer "),
    others: &[("notion-version", "2025-09-03")],
};
/// Notion allows about three requests a second, and each block with children takes one.
const MOST_REQUESTS: usize = 500;

struct Reader {
    service: Service,
    requests: usize,
    text: String,
    /// The kind of each block whose content is not in `text`.
    unread: Vec<String>,
}

pub async fn page(id: &str) -> Result<Spec> {
    let service = Service::with_token(ACCESS)?;
    let page = service.get(&format!("/v1/pages/{id}"), &[]).await?.body;
    let mut properties = page["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    let title =
        properties.find(|property| property["type"] == "title").map(|it| plain(&it["title"])).unwrap_or_default();
    let mut reader = Reader { service, requests: 0, text: format!("{title}\n\n"), unread: vec![] };
    reader.children(id, 0).await?;
    if !reader.unread.is_empty() {
        let kinds: BTreeSet<&str> = reader.unread.iter().map(String::as_str).collect();
        crate::output::warn(&format!(
            "the task leaves out {} of the Notion page, which muster cannot read: {}.",
            text::count(reader.unread.len(), "block"),
            text::line(&text::some_of(kinds, 10), 300)
        ));
    }
    Ok(Spec { text: reader.text, source: words(&page["url"]).into() })
}

impl Reader {
    /// What stands in the text for a block that cannot be read.
    fn pass_over(&mut self, block: &Value) -> String {
        let kind = words(&block["type"]);
        self.unread.push(kind.into());
        match block[kind]["title"].as_str() {
            Some(title) => format!("(not read: the page \"{title}\")"),
            None => format!("(not read: {kind}) {}", plain(&block[kind]["caption"])),
        }
    }

    async fn children(&mut self, id: &str, depth: usize) -> Result<()> {
        let mut cursor = None::<String>;
        loop {
            self.requests += 1;
            ensure!(
                self.requests <= MOST_REQUESTS,
                "the page takes more than the limit of {MOST_REQUESTS} requests to read"
            );
            let query: Vec<_> =
                cursor.iter().map(|it| ("start_cursor", it.as_str())).chain([("page_size", "100")]).collect();
            let page = self.service.get(&format!("/v1/blocks/{id}/children"), &query).await?.body;
            for block in items(&page["results"]) {
                let line = line(block).unwrap_or_else(|| self.pass_over(block));
                line.lines().for_each(|line| self.text += &format!("{}{line}\n", "  ".repeat(depth)));
                // Another page is another document.
                if block["has_children"] == true && !words(&block["type"]).starts_with("child_") {
                    Box::pin(self.children(words(&block["id"]), depth + 1)).await?;
                }
            }
            cursor = page["next_cursor"].as_str().filter(|_| page["has_more"] == true).map(Into::into);
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}

fn plain(rich_text: &Value) -> String {
    let piece = |it: &Value| match it["href"].as_str().filter(|href| it["plain_text"] != *href) {
        Some(href) => format!("[{}]({href})", words(&it["plain_text"])),
        None => words(&it["plain_text"]).to_owned(),
    };
    items(rich_text).iter().map(piece).collect()
}

/// `None` for a block whose content is not text, or is of a kind that muster does not know.
fn line(block: &Value) -> Option<String> {
    let kind = words(&block["type"]);
    let own = &block[kind];
    let text = plain(&block[kind]["rich_text"]);
    Some(match kind {
        "heading_1" | "heading_2" | "heading_3" | "heading_4" => {
            format!("{} {text}", "#".repeat(kind[8..].parse().unwrap_or(1)))
        }
        "bulleted_list_item" => format!("- {text}"),
        "numbered_list_item" => format!("1. {text}"),
        "to_do" => format!("- [{}] {text}", if own["checked"] == true { 'x' } else { ' ' }),
        "code" => format!("```{}\n{text}\n```", words(&own["language"])),
        "table_row" => items(&own["cells"]).iter().map(plain).collect::<Vec<_>>().join(" | "),
        "equation" => words(&own["expression"]).into(),
        "bookmark" | "embed" | "link_preview" => words(&own["url"]).into(),
        // These hold nothing, or only their children.
        "divider" | "breadcrumb" | "table_of_contents" | "table" | "column_list" | "column" | "synced_block"
        | "tab" => text,
        _ if own["rich_text"].is_array() => text,
        _ => return None,
    })
}
