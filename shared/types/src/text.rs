//! Turning bytes into text, and long text into short.

use std::borrow::Cow;

use encoding_rs::Encoding;

#[derive(Debug, thiserror::Error)]
#[error("is not {0} text")]
pub struct WrongEncoding(&'static str);

/// Reads `bytes` as their byte-order mark says, or else as `encoding`. Nothing is guessed or replaced.
pub fn decode<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Result<Cow<'a, str>, WrongEncoding> {
    match encoding.decode(bytes) {
        // No text holds a NUL, but binary files and unmarked UTF-16 do, and can pass for UTF-8.
        (text, _, false) if !text.contains('\0') => Ok(text),
        (_, used, _) => Err(WrongEncoding(used.name())),
    }
}

/// Keeps both ends of `text`, in about `most` bytes, and says how much is left out between them.
pub fn clip(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let head = floor_boundary(text, most / 2);
    let tail = floor_boundary(text, text.len() - most / 2);
    format!("{} [… {} bytes left out …] {}", &text[..head], tail - head, &text[tail..]).into()
}

/// The start of `text` as one line of about `most` bytes, with nothing that a terminal would obey.
pub fn line(text: &str, most: usize) -> String {
    let text = text.trim();
    let end = floor_boundary(text, most);
    let words: Vec<&str> =
        text[..end].split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    words.join(" ") + if end < text.len() { "…" } else { "" }
}

/// The last character boundary at or before `index`.
pub fn floor_boundary(text: &str, index: usize) -> usize {
    (0..=index.min(text.len())).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0)
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `names`, and how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(most).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Pieces of at most `most` bytes that add up to `text`, ending at a line or a word where they can.
pub fn cut(mut text: &str, most: usize) -> Vec<&str> {
    let mut pieces = vec![];
    while text.len() > most {
        let window = &text[..floor_boundary(text, most)];
        let late = |mark: char| window.rfind(mark).filter(|&at| at >= most / 2).map(|at| at + 1);
        let (piece, rest) = text.split_at(late('\n').or_else(|| late(' ')).unwrap_or(window.len()));
        pieces.push(piece);
        text = rest;
    }
    pieces.push(text);
    pieces
}

/// The answers for a file's parts as one text, each starting a line.
pub fn join_parts(parts: Vec<String>) -> String {
    let join = |whole: String, part: String| if whole.ends_with('\n') { whole + &part } else { whole + "\n" + &part };
    parts.into_iter().reduce(join).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_parts_of_a_file_add_up_to_it(text in "[a \né界😀]{0,400}", most in 8usize..100) {
            let pieces = super::cut(&text, most);
            prop_assert!(pieces.iter().all(|piece| piece.len() <= most));
            prop_assert_eq!(pieces.concat(), text);
        }
    }
}
