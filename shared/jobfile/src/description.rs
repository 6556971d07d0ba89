//! Describing a file that is sent ahead of its submission. It says what `text::decode` would find, without holding the file.

use std::{io, io::Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};
use muster_types::limits::CHUNK_BYTES;
use sha2::{Digest, Sha256};

use crate::submission::Stored;

/// Of the bytes so far.
pub struct Description {
    hash: Sha256,
    decoder: Decoder,
    stored: Stored,
}

impl Description {
    pub fn new(encoding: &'static Encoding) -> Self {
        let stored = Stored { sha256: String::new(), size: 0, text_bytes: Some(0), is_blank: true };
        Self { hash: Sha256::new(), decoder: encoding.new_decoder(), stored }
    }

    pub fn add(&mut self, block: &[u8]) {
        self.hash.update(block);
        self.stored.size += block.len() as u64;
        self.decode(block, false);
    }

    pub fn finish(mut self) -> Stored {
        self.decode(&[], true);
        Stored { sha256: hex::encode(self.hash.finalize()), ..self.stored }
    }

    fn decode(&mut self, block: &[u8], is_last: bool) {
        let Some(so_far) = self.stored.text_bytes else { return };
        let room = self.decoder.max_utf8_buffer_length_without_replacement(block.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (result, _) = self.decoder.decode_to_string_without_replacement(block, &mut text, is_last);
        let is_text = result == DecoderResult::InputEmpty && !text.contains('\0');
        self.stored.text_bytes = is_text.then_some(so_far + text.len() as u64);
        self.stored.is_blank &= is_text && text.trim().is_empty();
    }
}

impl Stored {
    pub fn of(mut file: impl Read, encoding: &'static Encoding) -> io::Result<Self> {
        let mut description = Description::new(encoding);
        let mut block = vec![];
        while file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut block)? > 0 {
            description.add(&block);
            block.clear();
        }
        Ok(description.finish())
    }
}
