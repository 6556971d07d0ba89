//! Catching a chat server that cuts a long prompt short without a word, as Ollama does, or drops its attachments.
//!
//! The only sign is its count of the prompt's tokens, and no estimate of that is sure. So a count that looks wrong is
//! tested: the prompt goes again with more words at its start. A server that reads it whole counts more.

use muster_jobfile::settings::Api;
use muster_types::{
    failure::{Cause, Failure},
    model::Model,
};

use crate::{Exchange, Prompt, Provider, Request, attachment::Attached};

/// No context is smaller, so a lower count is not that of a full one.
const LEAST_CONTEXT: u64 = 1020;
/// Prose and code run from 2.5 to 5 bytes a token.
const MOST_BYTES_PER_TOKEN: u64 = 6;
const PADDING: &str = "The material and the instruction follow after this line.\n\n";
/// The test needs only the count, and some servers refuse a smaller cap.
const TEST_CAP: u64 = 16;
/// A server may leave a few tokens where a part was, and spends more on the smallest image that it reads.
const LEAST_ATTACHMENT_TOKENS: u64 = 6;

/// An answer whose prompt may not have been read whole.
pub struct Suspicion {
    tokens: u64,
    bytes: u64,
    /// The request that settles it, unless an earlier one has.
    pub test: Option<Request>,
}

impl Provider {
    pub fn suspect(&self, model: &Model, prompt: &Prompt, request: &Request, exchange: &Exchange) -> Option<Suspicion> {
        let tokens = exchange.tokens?.input;
        if request.api != Api::Chat || tokens < LEAST_CONTEXT {
            return None;
        }
        let reach = self.dialect(model).reach;
        let bytes = prompt.bytes_read() as u64;
        if reach.cut_to == Some(tokens) {
            return Some(Suspicion { tokens, bytes, test: None });
        }
        // Ollama keeps the whole context less a token, or half of it and a few.
        let is_round = (tokens - 4..=tokens + 1).any(u64::is_power_of_two);
        let is_sparse = bytes > tokens * MOST_BYTES_PER_TOKEN;
        let is_ollama = exchange.is_ollama || self.name.contains("ollama");
        let is_untried = bytes > reach.whole_bytes && (is_ollama || is_sparse);
        (is_round || is_untried).then(|| {
            let padded = Prompt { user: format!("{PADDING}{}", prompt.user), shared: None, ..prompt.clone() };
            Suspicion { tokens, bytes, test: Some(self.request(model, &padded, TEST_CAP)) }
        })
    }

    /// The same prompt without one kind of its attachments, unless the server is known to read them. It must count less.
    pub fn attachment_test(&self, model: &Model, prompt: &Prompt, request: &Request) -> Option<(Attached, Request)> {
        let reach = self.dialect(model).reach;
        let is_known = |attached: &&Attached| if attached.is_pdf() { reach.reads_pdfs } else { reach.reads_images };
        let tested =
            prompt.attachments.iter().find(|attached| !is_known(attached)).filter(|_| request.api == Api::Chat)?;
        let mut without = prompt.clone();
        without.attachments.retain(|attached| attached.is_pdf() != tested.is_pdf());
        Some((tested.clone(), self.request(model, &without, TEST_CAP)))
    }

    /// Passes if the server counted the prompt as longer with `tested` than without it.
    pub fn settle_attachment_test(
        &self,
        model: &Model,
        tested: &Attached,
        with: u64,
        without: u64,
    ) -> Result<(), Failure> {
        if with < without + LEAST_ATTACHMENT_TOKENS {
            let reason = format!(
                "{}: the server dropped `{}` without reading it; use a model that takes images and PDFs",
                self.name, tested.name
            );
            return Err(Failure::new(Cause::BadRequest, reason));
        }
        self.learn(model, |dialect| {
            *if tested.is_pdf() { &mut dialect.reach.reads_pdfs } else { &mut dialect.reach.reads_images } = true
        });
        Ok(())
    }

    /// Passes if the prompt was read whole. `recount` is the test's count of its input.
    pub fn settle_suspicion(&self, model: &Model, suspicion: &Suspicion, recount: Option<u64>) -> Result<(), Failure> {
        let Suspicion { tokens, bytes, .. } = *suspicion;
        if recount.is_some_and(|recount| recount != tokens) {
            self.learn(model, |dialect| dialect.reach.whole_bytes = dialect.reach.whole_bytes.max(bytes));
            return Ok(());
        }
        self.learn(model, |dialect| dialect.reach.cut_to = Some(tokens));
        let reason = format!(
            "{}: the server cut a prompt of {bytes} bytes to {tokens} tokens; raise its context (OLLAMA_CONTEXT_LENGTH \
             for Ollama), and give that as the model's `context` in the settings",
            self.name
        );
        Err(Failure::new(Cause::ContextOverflow, reason))
    }
}
