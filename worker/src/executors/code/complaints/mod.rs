//! Reading what a check printed: its errors, and the file that each lies in.
//!
//! A stack trace names every file on the way to an error, so only its innermost frame in the repository counts.

mod files;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use muster_types::{blob::hash64, text};
use regex::Regex;

pub use self::files::KnownFiles;
use self::files::is_test;
use crate::repo::{Cache, Tree};

macro_rules! expression {
    ($name:ident, $text:literal) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).expect("it is valid"));
    };
}

// A frame that comes before those that it calls: Python's, pytest's, and the line that Node prints above an error.
expression!(
    OUTER_FRAME,
    r#"^(?:E)?\s*File "(?<quoted>[^"]+)", line \d+|^(?<bare>[^\s:]+|file://[^\s:]+):\d+(?:: in \S+|:)?\s*$"#
);
// pytest's last frame, which follows the error.
expression!(LAST_FRAME, r"^([^\s:]+):\d+: ([A-Z]\w+)\s*$");
// A frame that comes after those that it calls, as in JavaScript and Java.
expression!(INNER_FRAME, r"^\s+(?:at|❯) (?:(?:.*[( ])?((?:file://)?[^\s():]+):\d+)?");
// The same in the TAP of Node's test runner.
expression!(BARE_FRAME, r"^\s+(?:\S.* \()?((?:file://)?[^\s():]+):\d+:\d+\)?$");
expression!(DIAGNOSTIC, r"([\w./@+~\-\[\]]+)[:(]\d+\b");
expression!(ERROR, r"^(?:E\s+|\s*)((?:[\w.]*(?:Error|Exception)\b|assert |error: ['|]).*)");
expression!(SECTION, r"^(?:____|====|Traceback \()");
expression!(HARMLESS, r"(?i)warning\b|\bnote:");
// A test fails for a fault anywhere. These are faults in its own text.
expression!(
    OF_THE_TEXT,
    r"(?:Syntax|Indentation|Name|Reference|Import|ModuleNotFound|Attribute)Error|is not defined|^\S+[:(]\d+.*(?:error|[A-Z]\d{3})"
);
expression!(MISSING_NAME, r"(?i)cannot import|no attribute|export");
// JavaScript does not say which module lacks it.
expression!(MISSING_FUNCTION, r"is not a (?:function|constructor)");
expression!(QUOTED, r#"['"`]+([\w./\-]+)['"`]"#);
expression!(NUMBER, r"\b(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:m?s)?)\b");
expression!(COLOUR, r"\x1b\[[0-9;]*m");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An error that lies in its file.
    Located,
    /// A line that only names its file.
    Named,
    /// A test's own verdict, which says nothing of where the fault is.
    FailedTest,
    /// Any other line.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Complaint {
    pub kind: Kind,
    pub file: Option<String>,
    pub text: String,
    /// For an error that a module lacks a name: that module's file, and the name.
    pub missing: Option<(String, String)>,
}

impl Complaint {
    /// The same for the same complaint about another tree, where line numbers and times may differ.
    pub fn key(&self) -> u64 {
        hash64(
            format!("{}\0{}", self.file.as_deref().unwrap_or_default(), NUMBER.replace_all(&self.text, "#")).as_bytes(),
        )
    }

    pub fn is_error(&self) -> bool {
        matches!(self.kind, Kind::Located | Kind::FailedTest)
    }

    pub fn is_of_a_missing_function(&self) -> bool {
        MISSING_FUNCTION.is_match(&self.text)
    }

    /// With its file, unless it names that itself.
    pub fn shown(&self) -> String {
        match self.file.as_ref().filter(|file| !self.text.contains(*file)) {
            Some(file) => format!("{file}: {}", self.text),
            None => self.text.clone(),
        }
    }
}

/// The files of `tree` that are in the job's folder.
pub fn files_of(cache: &Cache, tree: &Tree) -> KnownFiles {
    let own = tree.entries().into_keys().filter(|path| path.starts_with(cache.base.prefix.as_bytes()));
    KnownFiles::new(&cache.base.prefix, own.map(|path| cache.name_of(path)))
}

pub fn read(printed: &str, files: &KnownFiles) -> Vec<Complaint> {
    let printed = COLOUR.replace_all(printed, "");
    let mut reader = Reader {
        files,
        errors: vec![],
        other_lines: vec![],
        place: None,
        message: None,
        context: Context::Plain,
        last_line: "",
    };
    printed.lines().filter(|line| !line.trim().is_empty()).for_each(|line| reader.read_line(line));
    reader.end_trace();
    let Reader { mut errors, other_lines, .. } = reader;
    // Around a trace are lines of source, which name many modules that are not at fault.
    let as_modules = errors.is_empty();
    errors.extend(other_lines.into_iter().map(|line| mention(line, files, as_modules)));
    errors
}

fn mention(line: &str, files: &KnownFiles, as_modules: bool) -> Complaint {
    let is_telling = |file: &&str| !is_test(file) && !HARMLESS.is_match(line) && !MISSING_NAME.is_match(line);
    let file = files.named_in(line, as_modules).filter(is_telling);
    let kind = if file.is_some() { Kind::Named } else { Kind::Other };
    Complaint { kind, file: file.map(Into::into), text: text::line(line, 400), missing: None }
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Plain,
    /// Within Python's own traceback, which the first line with no indent ends.
    Traceback,
    /// Among the frames that follow an error which has been placed.
    OuterFrames,
}

struct Reader<'a> {
    files: &'a KnownFiles,
    errors: Vec<Complaint>,
    other_lines: Vec<&'a str>,
    /// The innermost frame so far that is in the repository.
    place: Option<&'a str>,
    message: Option<&'a str>,
    context: Context,
    last_line: &'a str,
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, line: &'a str) {
        if let Some(frame) =
            INNER_FRAME.captures(line).or_else(|| BARE_FRAME.captures(line).filter(|_| !line.contains("--> ")))
        {
            return self.read_inner_frame(frame.get(1).and_then(|path| self.files.at(path.as_str())));
        }
        if let Some(frame) = LAST_FRAME.captures(line) {
            self.place = self.files.at(&frame[1]).or(self.place);
            self.message = self.message.or(frame.get(2).map(|name| name.as_str()));
            return self.end_trace();
        }
        let ends_traceback = self.context == Context::Traceback && !line.starts_with(' ');
        if self.context != Context::Traceback || ends_traceback {
            self.context = Context::Plain;
        }
        let goes_on = line.starts_with("E ") || self.place.is_none() && line.starts_with(' ');
        if self.message.is_some() && !goes_on || SECTION.is_match(line) {
            self.end_trace();
        }

        if let Some(frame) = OUTER_FRAME.captures(line) {
            let path = frame.name("quoted").or(frame.name("bare")).map_or("", |path| path.as_str());
            self.place = self.files.at(path).or(self.place);
            if frame.name("quoted").is_some() && !line.starts_with('E') {
                self.context = Context::Traceback;
            }
        } else if ends_traceback {
            self.message = Some(line);
        } else if let Some(error) =
            ERROR.captures(line).filter(|_| self.context == Context::Plain && !is_source(line, self.last_line))
        {
            self.message = self.message.or(error.get(1).map(|message| message.as_str()));
        } else if self.context == Context::Plain {
            self.read_other_line(line);
        }
        self.last_line = line;
    }

    fn read_inner_frame(&mut self, file: Option<&'a str>) {
        if self.context != Context::OuterFrames
            && let Some(file) = self.place.or(file)
        {
            self.place = Some(file);
            self.message = self.message.or(Some(self.last_line));
            self.end_trace();
            self.context = Context::OuterFrames;
        }
    }

    fn read_other_line(&mut self, line: &'a str) {
        // rustc and ruff give the place on the line after the error.
        let message = if line.trim_start().starts_with("--> ") { self.last_line } else { line };
        let place = DIAGNOSTIC.captures_iter(line).find_map(|found| self.files.at(&found[1]));
        match place.filter(|_| !HARMLESS.is_match(message)) {
            Some(file) => self.add_error(file, message),
            None if place.is_none() => self.other_lines.push(line),
            None => {}
        }
    }

    fn end_trace(&mut self) {
        match (self.place.take(), self.message.take()) {
            (Some(file), Some(message)) => {
                self.add_error(file, message);
                self.errors.push(mention(message, self.files, true));
            }
            (None, Some(message)) => self.other_lines.push(message),
            (_, None) => {}
        }
    }

    fn add_error(&mut self, file: &str, message: &str) {
        let kind = if is_test(file) && !OF_THE_TEXT.is_match(message) { Kind::FailedTest } else { Kind::Located };
        let missing = MISSING_NAME.is_match(message).then(|| self.missing_name(message)).flatten();
        self.errors.push(Complaint { kind, file: Some(file.into()), text: text::line(message, 400), missing });
    }

    fn missing_name(&self, message: &str) -> Option<(String, String)> {
        let quoted: Vec<&str> =
            QUOTED.captures_iter(message).filter_map(|found| Some(found.get(1)?.as_str())).collect();
        let file_of = |word: &str| self.files.at(word).or_else(|| self.files.module(word));
        let file = self.files.named_in(message, false).or_else(|| quoted.iter().find_map(|word| file_of(word)))?;
        let name = quoted.into_iter().find(|word| file_of(word) != Some(file) && !word.contains(['.', '/']))?;
        Some((file.into(), name.into()))
    }
}

/// pytest shows a test's source above its error, and a syntax error's line below its place.
fn is_source(line: &str, last_line: &str) -> bool {
    let is_assertion = line.trim_start_matches(['E', ' ']).starts_with("assert ");
    is_assertion
        && (line.starts_with(' ')
            || OUTER_FRAME.captures(last_line).is_some_and(|frame| frame.name("quoted").is_some()))
}
