//! Editing a file's bytes. A model sees UTF-8 with plain line ends, and whatever it does not replace stays as it was.

use std::collections::HashMap;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use regex::bytes::RegexBuilder;

use crate::tools::error::SpliceError;

/// A file's byte-order mark, its encoding, and the rest of its bytes.
struct Layout<'a> {
    mark: &'a [u8],
    encoding: &'static Encoding,
    body: &'a [u8],
}

impl<'a> Layout<'a> {
    fn of(bytes: &'a [u8], usual: &'static Encoding) -> Self {
        let (encoding, length) = Encoding::for_bom(bytes).unwrap_or((usual, 0));
        Self { mark: &bytes[..length], encoding, body: &bytes[length..] }
    }

    /// Its text, and whether any of that stands for bytes that are not of its encoding.
    fn text(&self) -> (String, bool) {
        let (text, is_lossy) = self.encoding.decode_without_bom_handling(self.body);
        (text.into_owned(), is_lossy)
    }

    fn encode(&self, text: &str) -> Result<Vec<u8>, SpliceError> {
        match self.encoding.encode(text) {
            // encoding_rs reads UTF-16, but does not write it.
            _ if self.encoding == UTF_16LE => Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            _ if self.encoding == UTF_16BE => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err(SpliceError::LacksCharacter(self.encoding.name())),
        }
    }

    /// `text` as bytes, in place of `before`. A line that is unchanged keeps its line end, and the rest get the
    /// one that most of `whole` has.
    fn encode_over(&self, text: &str, before: &str, whole: &str) -> Result<Vec<u8>, SpliceError> {
        let mut known = HashMap::<String, Vec<&str>>::new();
        before
            .split_inclusive('\n')
            .rev()
            .for_each(|line| known.entry(line.replace("\r\n", "\n")).or_default().push(line));
        let has_returns = whole.matches("\r\n").count() * 2 > whole.matches('\n').count();
        let lines = text.split_inclusive('\n').map(|line| match known.get_mut(line).and_then(Vec::pop) {
            Some(kept) => kept.to_owned(),
            None if has_returns => line.replace("\r\n", "\n").replace('\n', "\r\n"),
            None => line.to_owned(),
        });
        self.encode(&lines.collect::<String>())
    }
}

/// A file as a model sees it, unless it is binary.
pub fn shown(bytes: &[u8], usual: &'static Encoding) -> Option<String> {
    Some(Layout::of(bytes, usual).text().0.replace("\r\n", "\n")).filter(|text| !text.contains('\0'))
}

/// The file with `old` replaced: its one occurrence, or with `all`, each.
pub fn replace(
    bytes: &[u8],
    usual: &'static Encoding,
    old: &str,
    new: &str,
    all: bool,
) -> Result<Vec<u8>, SpliceError> {
    let layout = Layout::of(bytes, usual);
    let (text, is_lossy) = layout.text();
    if text.contains('\0') {
        return Err(SpliceError::Binary);
    } else if old.is_empty() {
        return Err(SpliceError::Empty);
    } else if is_lossy && !(old.is_ascii() && new.is_ascii()) {
        return Err(SpliceError::NeedsAscii(layout.encoding.name()));
    }
    let literal = |text: &str| -> Result<String, SpliceError> {
        Ok(layout.encode(text)?.iter().map(|byte| format!("\\x{byte:02x}")).collect())
    };
    let lines: Vec<String> = old.replace("\r\n", "\n").split('\n').map(literal).collect::<Result<_, _>>()?;
    let pattern = lines.join(&format!("(?:{})?{}", literal("\r")?, literal("\n")?));
    let pattern = RegexBuilder::new(&pattern).unicode(false).build().map_err(|_| SpliceError::TooLong)?;
    // In Shift JIS and UTF-16, the bytes of one character can be found within others.
    let is_whole = |at: usize| is_lossy || !layout.encoding.decode_without_bom_handling(&layout.body[..at]).1;
    let found: Vec<_> = pattern
        .find_iter(layout.body)
        .filter(|it| layout.encoding == encoding_rs::UTF_8 || is_whole(it.start()))
        .collect();
    match found.len() {
        0 => return Err(SpliceError::NotFound),
        count @ 2.. if !all => return Err(SpliceError::FoundOften(count)),
        _ => {}
    }
    let mut edited = layout.mark.to_vec();
    let mut done = 0;
    for found in found {
        let replaced = layout.encoding.decode_without_bom_handling(found.as_bytes()).0;
        edited.extend(&layout.body[done..found.start()]);
        edited.extend(layout.encode_over(new, &replaced, if replaced.contains('\n') { &replaced } else { &text })?);
        done = found.end();
    }
    Ok([&edited, &layout.body[done..]].concat())
}

/// `text` in place of the whole file, in the same encoding. Each line that is unchanged keeps its own line end.
pub fn rewrite(bytes: &[u8], usual: &'static Encoding, text: &str) -> Result<Vec<u8>, SpliceError> {
    let layout = Layout::of(bytes, usual);
    let (before, is_lossy) = layout.text();
    if is_lossy || before.contains('\0') {
        return Err(SpliceError::WouldLoseBytes(layout.encoding.name()));
    }
    Ok([layout.mark, &layout.encode_over(text, &before, &before)?].concat())
}

#[cfg(test)]
mod tests {
    use encoding_rs::{SHIFT_JIS, UTF_8, WINDOWS_1252};

    use super::*;
    use crate::tools::error::SpliceError;

    #[test]
    fn an_edit_changes_only_the_bytes_that_it_names() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
        for (before, encoding, old, new, after) in [
            (&b"a\r\nb\r\nc\n"[..], UTF_8, "a\nb", "x\ny\nz", &b"x\r\ny\r\nz\r\nc\n"[..]),
            (b"a\r\nb\nc\r\nd\n", UTF_8, "a\nb\nc", "a\nX\nc", b"a\r\nX\nc\r\nd\n"),
            (b"a\r\nb\r\n", UTF_8, "b", "b\nc", b"a\r\nb\r\nc\r\n"),
            (b"\xef\xbb\xbfold", WINDOWS_1252, "old", "né", b"\xef\xbb\xbfn\xc3\xa9"),
            (b"caf\xe9 old", UTF_8, "old", "new", b"caf\xe9 new"),
            (b"caf\xe9 old", WINDOWS_1252, "café", "thé", b"th\xe9 old"),
            (b"\x95\x5c \\", SHIFT_JIS, "\\", "/", b"\x95\x5c /"),
            (&utf16("\u{feff}é\r\nold\r\n"), UTF_8, "é\nold", "è\nnew", &utf16("\u{feff}è\r\nnew\r\n")),
        ] {
            assert_eq!(replace(before, encoding, old, new, false).as_deref(), Ok(after), "{old}");
        }
    }

    #[test]
    fn an_edit_that_is_ambiguous_or_would_lose_bytes_is_refused() {
        assert_eq!(replace(b"a a", UTF_8, "a", "b", false), Err(SpliceError::FoundOften(2)));
        assert_eq!(replace(b"a a", UTF_8, "a", "b", true).unwrap(), b"b b");
        assert_eq!(replace(b"caf\xe9 old", UTF_8, "old", "né", false), Err(SpliceError::NeedsAscii("UTF-8")));
        assert_eq!(replace(b"old", WINDOWS_1252, "old", "界", false), Err(SpliceError::LacksCharacter("windows-1252")));
        assert_eq!(replace(b"old\0", UTF_8, "old", "new", false), Err(SpliceError::Binary));
        assert_eq!(rewrite(b"caf\xe9", UTF_8, "cafe"), Err(SpliceError::WouldLoseBytes("UTF-8")));
    }

    #[test]
    fn writing_a_whole_file_keeps_its_mark_and_each_unchanged_line() {
        assert_eq!(
            rewrite(b"\xef\xbb\xbfa\r\nb\nc\r\n", UTF_8, "a\nb\nnew\nc\n").unwrap(),
            b"\xef\xbb\xbfa\r\nb\nnew\r\nc\r\n"
        );
        assert_eq!(rewrite(b"", UTF_8, "a\r\nb\n").unwrap(), b"a\r\nb\n");
    }
}
