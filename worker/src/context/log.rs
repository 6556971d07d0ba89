//! What `muster logs` shows of an attempt.

use std::sync::{Mutex, PoisonError};

use muster_types::{text, wire::TranscriptEntry};

const MOST_ENTRY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Log(Mutex<Vec<TranscriptEntry>>);

impl Log {
    pub fn add(&self, title: &str, text: &str) {
        if !text.is_empty() {
            let entry = TranscriptEntry { title: title.into(), text: text::clip(text, MOST_ENTRY_BYTES).into_owned() };
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
        }
    }

    pub fn take_entries(&self) -> Vec<TranscriptEntry> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
