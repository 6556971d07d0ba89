//! Reading a large text a block at a time, as UTF-8 with plain line ends.

use std::{io, io::Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

const BLOCK_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub enum BlockError {
    Io(io::Error),
    WrongEncoding(&'static str),
}

pub struct Blocks {
    source: Box<dyn Read>,
    decoder: Decoder,
    block_bytes: u64,
    /// Read, and not yet taken.
    held: String,
    lines_taken: usize,
    /// The last block ended in a carriage return, whose line feed may start the next.
    follows_a_return: bool,
    has_ended: bool,
}

impl Blocks {
    /// A byte-order mark overrides `encoding`.
    pub fn new(source: Box<dyn Read>, encoding: &'static Encoding) -> Self {
        let decoder = encoding.new_decoder();
        Self {
            source,
            decoder,
            block_bytes: BLOCK_BYTES,
            held: String::new(),
            lines_taken: 0,
            follows_a_return: false,
            has_ended: false,
        }
    }

    #[cfg(test)]
    pub fn in_blocks_of(self, block_bytes: u64) -> Self {
        Self { block_bytes, ..self }
    }

    /// Reads another block, unless the text has ended.
    pub fn fill(&mut self) -> Result<bool, BlockError> {
        if self.has_ended {
            return Ok(false);
        }
        let mut bytes = vec![];
        self.source.by_ref().take(self.block_bytes).read_to_end(&mut bytes).map_err(BlockError::Io)?;
        self.has_ended = (bytes.len() as u64) < self.block_bytes;

        let room = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (result, _) = self.decoder.decode_to_string_without_replacement(&bytes, &mut text, self.has_ended);
        if result != DecoderResult::InputEmpty {
            return Err(BlockError::WrongEncoding(self.decoder.encoding().name()));
        }
        let rest = text.strip_prefix('\n').filter(|_| self.follows_a_return).unwrap_or(&text);
        self.held += &rest.replace("\r\n", "\n").replace('\r', "\n");
        self.follows_a_return = text.ends_with('\r');
        Ok(true)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn held(&self) -> &str {
        &self.held
    }

    pub fn replace_held(&mut self, text: String) {
        self.held = text;
    }

    /// Takes what is held up to the place that `cut` finds in it, or all of it at the end of the text. A blank line
    /// stands for each line that was taken before, so that a parser's line numbers are those of the whole text.
    pub fn take_up_to(&mut self, cut: impl FnOnce(&str) -> usize) -> String {
        let end = if self.has_ended { self.held.len() } else { cut(&self.held) };
        let block = "\n".repeat(self.lines_taken) + &self.held[..end];
        self.lines_taken += self.held[..end].matches('\n').count();
        self.held.drain(..end);
        block
    }
}
