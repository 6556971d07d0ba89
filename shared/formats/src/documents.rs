//! Reading a document as Markdown, or as an attachment if it is a picture. None comes out empty.

mod html;
mod image;
mod margins;
mod office;
mod pdf;
mod pdf_pages;
mod slides;
#[cfg(test)]
mod tests;

use std::io::Cursor;

use anydoc::Format;
use encoding_rs::Encoding;
use muster_types::{spec::Attachment, text::WrongEncoding};
use serde::{Deserialize, Serialize};

use crate::{
    archive::{self, OLE_SIGNATURE, ZIP_SIGNATURE},
    bad_file::BadFile,
};

const MOST_UNPACKED_GIB: u64 = 1;
/// Providers give their limits in decimal megabytes.
const MB: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Pdf,
    Docx,
    Doc,
    Odt,
    Pptx,
    Xlsx,
    Html,
    Image,
}

impl Kind {
    /// By the extension of `name`, in any case.
    pub fn of(name: &str) -> Option<Kind> {
        let (_, extension) = name.rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "pdf" => Some(Self::Pdf),
            "docx" | "docm" => Some(Self::Docx),
            "doc" => Some(Self::Doc),
            "odt" => Some(Self::Odt),
            "pptx" | "pptm" => Some(Self::Pptx),
            "xlsx" | "xlsm" => Some(Self::Xlsx),
            "html" | "htm" => Some(Self::Html),
            "png" | "jpg" | "jpeg" | "webp" | "gif" => Some(Self::Image),
            _ => None,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Pdf => "a PDF",
            Self::Docx | Self::Doc => "a Word document",
            Self::Odt => "an OpenDocument text",
            Self::Pptx => "a PowerPoint presentation",
            Self::Xlsx => "an Excel workbook",
            Self::Html => "a web page",
            Self::Image => "a PNG, JPEG, WebP or GIF image",
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Text(String),
    /// The file goes to the model as it is.
    Attachment(Attachment),
}

#[derive(Debug, PartialEq)]
pub struct Document {
    pub content: Content,
    /// Each goes after the file's name.
    pub warnings: Vec<String>,
}

/// Why a document cannot be read. The text goes after "`NAME` cannot be read: ".
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it {0}")]
    File(#[from] BadFile),
    #[error("it is really {}; rename it to end in .{extension}", .kind.noun())]
    Misnamed { kind: Kind, extension: &'static str },
    #[error("it is not {}, whatever its name says; open it and save it as one, or correct its name", .0.noun())]
    NotAsNamed(Kind),
    #[error("it is too large or too deeply nested to convert ({0}); split it")]
    TooComplex(String),
    #[error("it has no text; check that it is the right file")]
    NoText,
    #[error("it holds only pictures; save it as PDF")]
    OnlyPictures,
    #[error("it {0}; name its encoding with the job key `encoding` (such as `encoding: windows-1252`)")]
    WrongEncoding(#[from] WrongEncoding),
    #[error(
        "it is {width} by {height} pixels, and providers take at most {} a side; scale it down",
        image::LONGEST_SIDE
    )]
    ImageTooWide { width: usize, height: usize },
    #[error("it is over the {} MB that providers take for an image; scale it down or save it as JPEG", image::MOST_MB)]
    ImageTooLarge,
    #[error(
        "page {page} has no usable text, so it must go as a scan, and its {pages} pages are over the limit of {}; split it, or add a text layer with OCR",
        pdf::MOST_PAGES
    )]
    ScanTooLong { page: u32, pages: u32 },
    #[error(
        "page {page} has no usable text, so it must go as a scan, and it is over the limit of {} MB; split it, or add a text layer with OCR",
        pdf::MOST_MB
    )]
    ScanTooLarge { page: u32 },
}

pub fn read(kind: Kind, bytes: &[u8], html_encoding: &'static Encoding) -> Result<Document, Unreadable> {
    if bytes.is_empty() {
        return Err(BadFile::Empty.into());
    }
    if bytes.starts_with(ZIP_SIGNATURE) {
        archive::open(Cursor::new(bytes), MOST_UNPACKED_GIB)?;
    }
    check_name(kind, bytes)?;
    match kind {
        Kind::Pdf => pdf::read(bytes),
        Kind::Docx | Kind::Doc | Kind::Odt | Kind::Xlsx => office::read(bytes),
        Kind::Pptx => slides::read(bytes),
        Kind::Html => html::read(bytes, html_encoding),
        Kind::Image => image::read(bytes),
    }
}

/// Refuses bytes that are of another kind than their name says.
fn check_name(named: Kind, bytes: &[u8]) -> Result<(), Unreadable> {
    let is_ole = bytes.starts_with(OLE_SIGNATURE);
    let (kind, extension) = match (Format::from_bytes(bytes), image::subtype(bytes)) {
        (_, Some(subtype)) => (Kind::Image, subtype),
        // A PDF's signature may come after other bytes, so a page that only mentions it looks like one.
        (Some(Format::Pdf), _) if named == Kind::Html && !bytes.starts_with(b"%PDF-") => return Ok(()),
        (Some(Format::Pdf), _) => (Kind::Pdf, "pdf"),
        (Some(Format::Docx), _) => (Kind::Docx, "docx"),
        (Some(Format::Doc), _) => (Kind::Doc, "doc"),
        // Many programs export RTF under this name, since Word opens it.
        (Some(Format::Rtf), _) if named == Kind::Doc => return Ok(()),
        (Some(Format::Odt), _) => (Kind::Odt, "odt"),
        (Some(Format::Pptx), _) => (Kind::Pptx, "pptx"),
        (Some(Format::Excel), _) => (Kind::Xlsx, "xlsx"),
        (None, _) if is_ole => return Err(office::why_unrecognized(named, bytes)),
        (None, _) if named == Kind::Html => return Ok(()),
        (None, _) if html::is_page(bytes) => (Kind::Html, "html"),
        _ => return Err(Unreadable::NotAsNamed(named)),
    };
    if kind == named { Ok(()) } else { Err(Unreadable::Misnamed { kind, extension }) }
}
