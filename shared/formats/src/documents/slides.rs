//! Reading a presentation as Markdown, with each slide's number.
//!
//! The library runs slides together. So it is given a copy that has a divider slide before each, at which its text is
//! split. That takes one conversion, however many slides there are.

use std::io::{Cursor, Read, Write};

use anydoc::Format;
use regex::Regex;
use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use super::{Content, Document, Unreadable, office::Contents};
use crate::bad_file::BadFile;

const SLIDE_LIST: &str = "ppt/presentation.xml";
const RELATIONSHIPS: &str = "ppt/_rels/presentation.xml.rels";
/// The divider's text, id and file name. It has nothing that Markdown would escape.
const DIVIDER: &str = "divider7f3c9a1e5b2d4680";
const PRESENTATION_NS: &str = "http://schemas.openxmlformats.org/presentationml/2006/main";
const DRAWING_NS: &str = "http://schemas.openxmlformats.org/drawingml/2006/main";
const RELATIONSHIP_NS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

pub fn read(bytes: &[u8]) -> Result<Document, Unreadable> {
    let mut warnings = Contents::of(bytes)?.warnings()?;
    let divided = with_dividers(bytes).map_err(BadFile::damaged)?;
    let mut markdown = anydoc::to_markdown_bytes(&divided, Format::Pptx)?;
    if markdown.contains(DIVIDER) {
        let numbered = |(slide, number): (&str, u32)| format!("[slide {number}]\n\n{}", slide.trim()).trim().to_owned();
        markdown = markdown.split(DIVIDER).skip(1).zip(1..).map(numbered).collect::<Vec<_>>().join("\n\n") + "\n";
    } else {
        warnings.push("is read without slide numbers; to have them, open it and save a new copy".to_owned());
    }
    Ok(Document { content: Content::Text(markdown), warnings })
}

fn with_dividers(bytes: &[u8]) -> ZipResult<Vec<u8>> {
    let entry = format!(r#"<sldId xmlns="{PRESENTATION_NS}" xmlns:r="{RELATIONSHIP_NS}" r:id="{DIVIDER}"/>"#);
    let link = format!(r#"<Relationship Id="{DIVIDER}" Type="{RELATIONSHIP_NS}/slide" Target="{DIVIDER}.xml"/>"#);
    let shape = format!("<sp><txBody><a:p><a:r><a:t>{DIVIDER}</a:t></a:r></a:p></txBody></sp>");
    let slide =
        format!(r#"<sld xmlns="{PRESENTATION_NS}" xmlns:a="{DRAWING_NS}"><cSld><spTree>{shape}</spTree></cSld></sld>"#);

    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut original = ZipArchive::new(Cursor::new(bytes))?;
    let mut copy = ZipWriter::new(Cursor::new(vec![]));
    for index in 0..original.len() {
        let mut part = original.by_index(index)?;
        let (name, tag, addition) = match part.name_raw() {
            name if name == SLIDE_LIST.as_bytes() => (SLIDE_LIST, r"<(\w+:)?sldId\s", &entry),
            name if name == RELATIONSHIPS.as_bytes() => (RELATIONSHIPS, r"</(\w+:)?Relationships\b", &link),
            _ => {
                copy.raw_copy_file(part)?;
                continue;
            }
        };
        let mut xml = String::new();
        part.read_to_string(&mut xml)?;
        let tag = Regex::new(tag).expect("the pattern is valid");
        copy.start_file(name, stored)?;
        copy.write_all(tag.replace_all(&xml, format!("{addition}$0")).as_bytes())?;
    }
    copy.start_file(format!("ppt/{DIVIDER}.xml"), stored)?;
    copy.write_all(slide.as_bytes())?;
    Ok(copy.finish()?.into_inner())
}
