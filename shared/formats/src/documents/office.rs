//! Reading an office document as Markdown, and telling when pictures are lost on the way.

use anydoc::{
    ConvertError, Format,
    model::{Block, CellSlot, Inline},
};
use muster_types::text;

use super::{Content, Document, Kind, Unreadable, margins};
use crate::archive::ZIP_SIGNATURE;
use crate::bad_file::BadFile;

impl From<ConvertError> for Unreadable {
    fn from(error: ConvertError) -> Self {
        match error {
            ConvertError::Encrypted => BadFile::Encrypted.into(),
            ConvertError::ResourceLimit { detail, .. } => Self::TooComplex(text::line(&detail, 200)),
            error => BadFile::damaged(error).into(),
        }
    }
}

/// For an OLE container in which no document was found. Only an attempt to read it shows whether it is encrypted.
pub fn why_unrecognized(named: Kind, bytes: &[u8]) -> Unreadable {
    match anydoc::to_document(bytes, Format::Docx) {
        Err(ConvertError::Encrypted) => BadFile::Encrypted.into(),
        _ if matches!(named, Kind::Pdf | Kind::Html | Kind::Image) => Unreadable::NotAsNamed(named),
        _ => BadFile::damaged("no document is found in it").into(),
    }
}

pub fn read(bytes: &[u8]) -> Result<Document, Unreadable> {
    let warnings = Contents::of(bytes)?.warnings()?;
    let body = anydoc::to_markdown_bytes(bytes, None)?;
    let text = if bytes.starts_with(ZIP_SIGNATURE) { margins::around(body, bytes)? } else { body };
    Ok(Document { content: Content::Text(text), warnings })
}

/// What a document holds. Its Markdown cannot tell, since a picture's description looks like text there.
#[derive(Default)]
pub struct Contents {
    has_text: bool,
    pictures: usize,
}

impl Contents {
    pub fn of(bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut contents = Self::default();
        contents.add_blocks(&anydoc::to_document(bytes, None)?.blocks);
        Ok(contents)
    }

    /// Refuses a document without text.
    pub fn warnings(self) -> Result<Vec<String>, Unreadable> {
        match (self.has_text, self.pictures) {
            (false, 0) => Err(Unreadable::NoText),
            (false, _) => Err(Unreadable::OnlyPictures),
            (true, 0) => Ok(vec![]),
            (true, some) => Ok(vec![format!("has {} that the model will not see", text::count(some, "picture"))]),
        }
    }

    fn add_blocks(&mut self, blocks: &[Block]) {
        for block in blocks {
            match block {
                Block::Heading { content, .. } | Block::Paragraph(content) => self.add_inlines(content),
                Block::List(list) => list.items.iter().for_each(|item| self.add_blocks(&item.blocks)),
                Block::Table(table) => {
                    for slot in table.grid.iter().flatten() {
                        if let CellSlot::Origin(cell) = slot {
                            self.add_blocks(&cell.blocks);
                        }
                    }
                }
                Block::BlockQuote(blocks) => self.add_blocks(blocks),
                Block::CodeBlock { text, .. } | Block::Math(text) => self.has_text |= !text.trim().is_empty(),
                Block::Rule => {}
            }
        }
    }

    fn add_inlines(&mut self, inlines: &[Inline]) {
        for inline in inlines {
            match inline {
                Inline::Text { text, .. } | Inline::Math(text) => self.has_text |= !text.trim().is_empty(),
                Inline::Link { content, .. } => self.add_inlines(content),
                Inline::Image { .. } => self.pictures += 1,
                Inline::Anchor(_) | Inline::NoteRef(_) | Inline::LineBreak | Inline::Checkbox(_) => {}
            }
        }
    }
}
