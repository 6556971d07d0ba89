//! A Word document's headers and footers, where an invoice keeps its sender and its bank.
//!
//! The library reads only the body. So it is given a copy that has a header or a footer for its body.

use std::{
    collections::BTreeSet,
    io::{Cursor, Read, Write},
};

use anydoc::Format;
use regex::Regex;
use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use super::Unreadable;
use crate::bad_file::BadFile;

const BODY: &str = "word/document.xml";
/// A document has up to six for each of its sections, and most of those repeat.
const MOST_PARTS: usize = 30;

/// `body` between its headers and its footers, each of which is given once.
pub fn around(body: String, bytes: &[u8]) -> Result<String, Unreadable> {
    Ok(format!("{}{body}{}", read(bytes, "header")?, read(bytes, "footer")?))
}

fn read(bytes: &[u8], kind: &str) -> Result<String, Unreadable> {
    let mut texts = BTreeSet::new();
    for copy in copies(bytes, kind).map_err(BadFile::damaged)? {
        texts.insert(anydoc::to_markdown_bytes(&copy, Format::Docx)?.trim().to_owned());
    }
    Ok(texts.iter().filter(|text| !text.is_empty()).map(|text| format!("\n[{kind}]\n\n{text}\n\n")).collect())
}

fn copies(bytes: &[u8], kind: &str) -> ZipResult<Vec<Vec<u8>>> {
    let name = Regex::new(&format!(r"^word/{kind}\d*\.xml$")).expect("the pattern is valid");
    let root = Regex::new(r"(?s)<(\w+:)(?:hdr|ftr)\b([^>]*)>(.*)</\w+:(?:hdr|ftr)>").expect("the pattern is valid");
    let mut original = ZipArchive::new(Cursor::new(bytes))?;
    let mut copies = vec![];
    for index in 0..original.len() {
        let mut part = original.by_index(index)?;
        if copies.len() == MOST_PARTS || !name.is_match(&String::from_utf8_lossy(part.name_raw())) {
            continue;
        }
        let mut xml = String::new();
        part.read_to_string(&mut xml)?;
        if root.is_match(&xml) {
            let mut copy = ZipWriter::new(Cursor::new(vec![]));
            copy.start_file(BODY, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
            copy.write_all(
                root.replace(&xml, "<${1}document${2}><${1}body>${3}</${1}body></${1}document>").as_bytes(),
            )?;
            copies.push(copy.finish()?.into_inner());
        }
    }
    Ok(copies)
}
