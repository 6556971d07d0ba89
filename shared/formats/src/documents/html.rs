//! Reading a web page as Markdown, without what a browser would not show as text.

use encoding_rs::Encoding;
use htmd::{
    HtmlToMarkdown,
    element_handler::{Context, Element, HandlerResult, Handlers},
    node::Node,
    options::Options,
};
use muster_types::text;

use super::{Content, Document, Unreadable};
use crate::bad_file::BadFile;

/// A failed download often leaves a web page under the document's name.
pub fn is_page(bytes: &[u8]) -> bool {
    let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let starts_with = |tag: &[u8]| start.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
    starts_with(b"<!doctype html") || starts_with(b"<html")
}

pub fn read(bytes: &[u8], encoding: &'static Encoding) -> Result<Document, Unreadable> {
    let html = text::decode(bytes, encoding)?;
    let converter = HtmlToMarkdown::builder()
        .options(Options { pad_table_cells: false, ul_bullet_spacing: 1, ol_number_spacing: 1, ..Options::default() })
        .scripting_enabled(false)
        .skip_tags(vec!["head", "script", "style", "template", "svg"])
        .add_handler(vec!["img"], image)
        .add_handler(vec!["table"], table)
        .build();
    let markdown = converter.convert(html.as_ref()).map_err(BadFile::damaged)?;
    if markdown.trim().is_empty() {
        return Err(Unreadable::NoText);
    }
    Ok(Document { content: Content::Text(markdown + "\n"), warnings: vec![] })
}

/// An embedded picture would fill the prompt with Base64, so only its description stays.
fn image(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    if element.node.attr("src").is_some_and(|source| source.trim_start().starts_with("data:")) {
        return element.node.attr("alt").map(|description| description.to_string().into());
    }
    handlers.fallback(element)
}

/// The library takes a table without header cells for layout, and loses its rows. Word and Excel save all tables so.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_header_or_layout = |node: &Node| matches!(node.tag_name(), Some("th" | "thead" | "table" | "h1" | "h2"));
    let sections = element.node.children();
    if sections.iter().any(|section| is_header_or_layout(&section) || section.find(is_header_or_layout).is_some()) {
        return handlers.fallback(element);
    }
    let mut caption = String::new();
    let mut rows = vec![];
    for section in sections.iter() {
        if section.tag_name() == Some("caption") {
            caption = handlers.walk_children_content(&section, Context::BLOCK);
        }
        for row in section.children().iter().filter(|row| row.tag_name() == Some("tr")) {
            rows.push(cells(handlers, &row));
        }
    }
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    if width < 2 {
        return handlers.fallback(element);
    }
    rows[0].resize(width, String::new());
    rows.insert(1, vec!["-".to_owned(); width]);
    let lines: Vec<String> = rows.iter().map(|cells| format!("| {} |", cells.join(" | "))).collect();
    Some(format!("\n\n{}", format!("{caption}\n\n{}\n\n", lines.join("\n")).trim_start()).into())
}

fn cells(handlers: &dyn Handlers, row: &Node) -> Vec<String> {
    let one_line = |cell: Node| {
        let markdown = handlers.walk_children_content(&cell, Context::INLINE);
        markdown.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
    };
    row.children().iter().filter(|cell| cell.tag_name() == Some("td")).map(one_line).collect()
}
