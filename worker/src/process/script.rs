//! Filling in a command's placeholders. A value never becomes part of the script: the script
//! refers to a variable or an argument that holds it, so the shell cannot take it for code.

use muster_shared::template::{Piece, Row, pieces};

pub struct Script {
    pub text: String,
    /// The file names, as the script's arguments.
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
}

/// Where the shell is in its reading. It decides only how a reference is quoted: a wrong
/// judgement can split a value into words, and cannot run it.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Parentheses,
    Single,
    Double,
    Comment,
}

impl Script {
    pub fn new<'a>(command: &str, files: impl Iterator<Item = &'a str>, row: &Row) -> Self {
        // A leading dash would make a name an option.
        let arguments =
            files.map(|name| if name.starts_with('-') { format!("./{name}") } else { name.to_owned() }).collect();
        let mut script = Self { text: String::new(), arguments, variables: vec![] };
        let (mut nesting, mut names_files) = (vec![], false);
        for piece in pieces(command) {
            let reference = match piece {
                Piece::Text(text) => {
                    follow(&mut nesting, text);
                    script.text += text;
                    continue;
                }
                Piece::Placeholder(name) => match row.get_full(name) {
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
                }
                .ok_or(name),
            };
            script.text += &match (reference, nesting.last()) {
                (Ok(reference), Some(Within::Double)) => reference,
                (Ok(reference), Some(Within::Single)) => format!("'\"{reference}\"'"),
                (Ok(reference), _) => format!("\"{reference}\""),
                (Err(name), _) => {
                    follow(&mut nesting, name);
                    format!("{{{name}}}")
                }
            };
        }
        // The system limits the size of arguments, so a command that does not use them gets none.
        script.arguments.retain(|_| names_files);
        script
    }
}

fn follow(nesting: &mut Vec<Within>, text: &str) {
    let (mut characters, mut previous) = (text.chars(), None);
    while let Some(character) = characters.next() {
        match (nesting.last(), character) {
            (Some(Within::Single), '\'')
            | (Some(Within::Double), '"')
            | (Some(Within::Comment), '\n')
            | (Some(Within::Parentheses), ')') => drop(nesting.pop()),
            (Some(Within::Single | Within::Comment), _) => {}
            (_, '\\') => drop(characters.next()),
            (Some(Within::Double), '(') if previous == Some('$') => nesting.push(Within::Parentheses),
            (Some(Within::Double), _) => {}
            (_, '(') => nesting.push(Within::Parentheses),
            (_, '\'') => nesting.push(Within::Single),
            (_, '"') => nesting.push(Within::Double),
            (_, '#') if previous.map_or(text.starts_with("# "), char::is_whitespace) => nesting.push(Within::Comment),
            _ => {}
        }
        previous = Some(character);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(command: &str, files: &[&str], value: &str) -> String {
        let script = Script::new(command, files.iter().copied(), &Row::from([("a b".to_owned(), value.to_owned())]));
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
            ] {
                assert_eq!(run(command, &[], value), value, "{command}");
            }
        }
    }

    #[test]
    fn files_are_separate_words_and_other_braces_are_left_alone() {
        assert_eq!(run("printf '[%s]' {files}", &["a b", "-n", "$x"], ""), "[a b][./-n][$x]");
        assert_eq!(run("files=x; printf %s ${files} '{print}' '{{a b}}'", &["f"], "v"), "x{print}{{a b}}");
    }
}
