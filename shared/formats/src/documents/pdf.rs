//! Reading a PDF as Markdown, page by page. One page that is only a picture makes the whole an attachment.

use muster_types::spec::Attachment;

use super::{
    Content, Document, MB, Unreadable,
    pdf_pages::{
        Page, numbers, {self},
    },
};
use crate::bad_file::BadFile;

pub const MOST_PAGES: u32 = 100;
pub const MOST_MB: usize = 22;

pub fn read(bytes: &[u8]) -> Result<Document, Unreadable> {
    if is_truncated(bytes) {
        return Err(BadFile::Truncated.into());
    }
    let pages = pdf_pages::read(bytes)?;
    let pictures = numbers(&pages, |page| matches!(page, Page::Picture));
    let captioned = numbers(&pages, |page| matches!(page, Page::Captioned(_)));
    let Some(&first) = pictures.first().or(captioned.first()) else { return as_text(&pages) };
    // In a long document that is nearly all text, such pages are covers, and no reason to refuse it.
    let has_only_covers = pictures.is_empty() && captioned.len() * 10 <= pages.len();
    match as_attachment(bytes, pages.len() as u32, first) {
        Err(_) if has_only_covers => as_text(&pages),
        outcome => outcome,
    }
}

/// The library rebuilds what it can of such a file, and would give some of its pages as if they were all.
fn is_truncated(bytes: &[u8]) -> bool {
    let last = |word: &[u8]| bytes.windows(word.len()).rposition(|window| window == word);
    last(b"startxref") <= last(b"endobj")
}

/// `page` is the first that cannot go as text.
fn as_attachment(bytes: &[u8], pages: u32, page: u32) -> Result<Document, Unreadable> {
    if pages > MOST_PAGES {
        return Err(Unreadable::ScanTooLong { page, pages });
    }
    if bytes.len() > MOST_MB * MB {
        return Err(Unreadable::ScanTooLarge { page });
    }
    Ok(Document { content: Content::Attachment(Attachment::Pdf { pages }), warnings: vec![] })
}

fn as_text(pages: &[Page]) -> Result<Document, Unreadable> {
    if pages.iter().all(|page| matches!(page, Page::Blank)) {
        return Err(Unreadable::NoText);
    }
    let numbered = |(page, number): (&Page, u32)| match page {
        Page::Text(text) | Page::Recognized(text) | Page::Captioned(text) => {
            format!("[page {number}]\n\n{}\n", text.trim())
        }
        Page::Picture | Page::Blank => format!("[page {number}]\n"),
    };
    let markdown = pages.iter().zip(1..).map(numbered).collect::<Vec<_>>().join("\n");
    Ok(Document { content: Content::Text(markdown), warnings: warnings(pages) })
}

fn warnings(pages: &[Page]) -> Vec<String> {
    let mut warnings = vec![];
    if pages.iter().any(|page| matches!(page, Page::Recognized(_))) {
        warnings.push("is a scan that is read by its text layer, which may have errors from OCR".to_owned());
    }
    if let Some(pages) = named(pages, |page| matches!(page, Page::Captioned(_))) {
        warnings.push(format!("is mostly a picture on {pages}, which the model will not see"));
    }
    // A page whose content is damaged looks the same as a blank one.
    if let Some(pages) = named(pages, |page| matches!(page, Page::Blank)) {
        warnings.push(format!("has no text on {pages}"));
    }
    warnings
}

fn named(pages: &[Page], is_wanted: impl Fn(&Page) -> bool) -> Option<String> {
    match &numbers(pages, is_wanted)[..] {
        [] => None,
        [only] => Some(format!("page {only}")),
        [first, others @ ..] => Some(format!("page {first} and {} more", others.len())),
    }
}
