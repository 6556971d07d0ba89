//! Filling in a command's placeholders. A value never becomes part of the script: the script
//! refers to a variable or an argument that holds it, so the shell cannot take it for code.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use muster_types::template::{Piece, Row, pieces};

pub struct Script {
    pub text: String,
    /// The file names, as the script's arguments.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{{{0}}}` is in a quoted here-document, where the shell fills nothing in; pass it as an argument")]
pub struct QuotedPlaceholder(String);

/// Where the shell is in its reading. It decides only how a reference is quoted: a wrong
/// judgement can split a value into words, and cannot run it.
#[derive(Clone, PartialEq)]
enum Within {
    Parentheses,
    Single,
    Double,
    Comment,
    /// A here-document, which the line `end` closes. With quotes around that word, nothing in it is expanded.
    Document {
        end: String,
        is_literal: bool,
    },
}

#[derive(Default)]
struct Reader {
    nesting: Vec<Within>,
    /// The here-documents that start on the next line.
    announced: Vec<Within>,
    line: String,
}

impl Script {
    pub fn new(command: &str, files: &[OsString], row: &Row) -> Result<Self, QuotedPlaceholder> {
        // A leading dash would make a name an option.
        let dot = |name: &OsString| if name.as_bytes().starts_with(b"-") { "./" } else { "" };
        let arguments = files.iter().map(|name| OsString::from_iter([dot(name).as_ref(), name.as_os_str()])).collect();
        let mut script = Self { text: String::new(), arguments, variables: vec![] };
        let mut reader = Reader::default();
        let mut names_files = false;
        for piece in pieces(command) {
            let name = match piece {
                Piece::Text(text) => {
                    reader.follow(text);
                    script.text += text;
                    continue;
                }
                Piece::Placeholder(name) => name,
            };
            let reference = match row.get_full(name) {
                _ if script.text.ends_with('$') => None,
                Some((column, _, value)) => {
                    script.variables.push((format!("MUSTER_COLUMN_{column}"), value.clone()));
                    Some(format!("${{MUSTER_COLUMN_{column}}}"))
                }
                None if name == "files" => {
                    names_files = true;
                    Some("$@".to_owned())
                }
                None => None,
            };
            script.text += &match (&reference, reader.nesting.last()) {
                (Some(_), Some(Within::Document { is_literal: true, .. })) => {
                    return Err(QuotedPlaceholder(name.into()));
                }
                (Some(reference), Some(Within::Double | Within::Document { .. })) => reference.clone(),
                (Some(reference), Some(Within::Single)) => format!("'\"{reference}\"'"),
                (Some(reference), _) => format!("\"{reference}\""),
                (None, _) => format!("{{{name}}}"),
            };
            reader.follow(&format!("{{{}}}", if reference.is_some() { "" } else { name }));
        }
        // The system limits the size of arguments, so a command that does not use them gets none.
        script.arguments.retain(|_| names_files);
        Ok(script)
    }
}

impl Reader {
    fn follow(&mut self, text: &str) {
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let previous = self.line.chars().next_back();
            match (self.nesting.last(), character) {
                (Some(Within::Document { end, .. }), '\n') if self.line.trim_start_matches('\t') == end => {
                    self.nesting.pop();
                }
                (Some(Within::Single), '\'') | (Some(Within::Double), '"') | (Some(Within::Parentheses), ')') => {
                    self.nesting.pop();
                }
                (None | Some(Within::Parentheses | Within::Comment), '\n') => {
                    self.nesting.pop_if(|within| *within == Within::Comment);
                    self.nesting.extend(self.announced.drain(..).rev());
                }
                (Some(Within::Single | Within::Comment | Within::Document { is_literal: true, .. }), _) => {}
                (_, '\\') => drop(characters.next()),
                (Some(Within::Double | Within::Document { .. }), '(') if previous == Some('$') => {
                    self.nesting.push(Within::Parentheses)
                }
                (Some(Within::Double | Within::Document { .. }), _) => {}
                (_, '(') => self.nesting.push(Within::Parentheses),
                (_, '\'') => self.nesting.push(Within::Single),
                (_, '"') => self.nesting.push(Within::Double),
                (_, '#') if previous.is_none_or(char::is_whitespace) => self.nesting.push(Within::Comment),
                // In arithmetic, this is a shift.
                (_, '<') if previous == Some('<') && !self.line.ends_with("<<") && !self.line.contains("((") => {
                    self.announced.extend(document(characters.as_str()))
                }
                _ => {}
            }
            if character == '\n' { self.line.clear() } else { self.line.push(character) }
        }
    }
}

/// The here-document that `<<` announces, given what follows it.
fn document(rest: &str) -> Option<Within> {
    let rest = rest.strip_prefix('-').unwrap_or(rest).trim_start_matches([' ', '\t']);
    let word =
        rest.split(|c: char| c.is_whitespace() || ";|&<>)".contains(c)).next().filter(|word| !word.is_empty())?;
    let end = word.replace(['\'', '"', '\\'], "");
    Some(Within::Document { is_literal: end != word, end })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(command: &str, files: &[&str], value: &str) -> String {
        let files: Vec<OsString> = files.iter().map(Into::into).collect();
        let script = Script::new(command, &files, &Row::from([("a b".to_owned(), value.to_owned())])).unwrap();
        let output = std::process::Command::new("/bin/sh")
            .args(["-c", &script.text, "sh"])
            .args(script.arguments)
            .env_clear()
            .envs(script.variables)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    #[test]
    fn a_value_stays_text_however_the_command_quotes_it() {
        for value in ["$(echo ran)", "`echo ran`", "it's \"x\"; echo ran", "two  words *", "{files}", "a\nb\\"] {
            for command in [
                "printf %s {a b}",
                "printf %s \"{a b}\"",
                "printf %s '{a b}'",
                "printf %s \"$(printf %s {a b})\"",
                "# don't\nprintf %s {a b}",
                ": <<'END'\nit's\nEND\nprintf %s {a b}",
                "printf %s \"$(cat <<-END\n\t{a b}\n\tEND\n)\"",
                ": $((1 << 2))\nprintf %s {a b}",
            ] {
                assert_eq!(run(command, &[], value), value, "{command}");
            }
        }
    }

    #[test]
    fn a_here_document_gets_a_value_as_it_is_or_is_refused() {
        assert_eq!(run("cat <<END | cat\nit's {a b}, \"{a b}\"\nEND", &[], "$(v)"), "it's $(v), \"$(v)\"\n");
        assert!(Script::new("cat <<\"END\"\n{files}\nEND", &[], &Row::new()).is_err());
    }

    #[test]
    fn files_are_separate_words_and_other_braces_are_left_alone() {
        assert_eq!(run("printf '[%s]' {files}", &["a b", "-n", "$x"], ""), "[a b][./-n][$x]");
        assert_eq!(run("files=x; printf %s ${files} '{print}' '{{a b}}'", &["f"], "v"), "x{print}{{a b}}");
    }
}
