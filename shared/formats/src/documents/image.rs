//! Checking that an image is one that providers take.

use imagesize::ImageType;
use muster_types::spec::Attachment;

use super::{Content, Document, Kind, MB, Unreadable};
use crate::bad_file::BadFile;

pub const LONGEST_SIDE: usize = 8000;
pub const MOST_MB: usize = 7;

/// What follows `image/` in the media type, which also serves as an extension.
pub fn subtype(bytes: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(bytes).ok()? {
        ImageType::Png => Some("png"),
        ImageType::Jpeg => Some("jpeg"),
        ImageType::Webp => Some("webp"),
        ImageType::Gif => Some("gif"),
        _ => None,
    }
}

pub fn read(bytes: &[u8]) -> Result<Document, Unreadable> {
    let subtype = subtype(bytes).ok_or(Unreadable::NotAsNamed(Kind::Image))?;
    if bytes.len() > MOST_MB * MB {
        return Err(Unreadable::ImageTooLarge);
    }
    if !has_its_end(bytes) {
        return Err(BadFile::Truncated.into());
    }
    let imagesize::ImageSize { width, height } = imagesize::blob_size(bytes).map_err(BadFile::damaged)?;
    if width.min(height) == 0 {
        return Err(BadFile::damaged("it has no pixels").into());
    }
    if width.max(height) > LONGEST_SIDE {
        return Err(Unreadable::ImageTooWide { width, height });
    }
    let image =
        Attachment::Image { media_type: format!("image/{subtype}"), width: width as u32, height: height as u32 };
    Ok(Document { content: Content::Attachment(image), warnings: vec![] })
}

/// Cameras put more after an image's end mark, so it may be anywhere.
fn has_its_end(bytes: &[u8]) -> bool {
    let holds = |mark: &[u8]| bytes.windows(mark.len()).rev().any(|window| window == mark);
    match (imagesize::image_type(bytes), bytes) {
        (Ok(ImageType::Png), _) => holds(b"IEND"),
        (Ok(ImageType::Jpeg), _) => holds(b"\xFF\xD9"),
        (Ok(ImageType::Gif), _) => holds(b"\0;"),
        (Ok(ImageType::Webp), &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            rest.len() >= u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => false,
    }
}
