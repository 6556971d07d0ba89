//! A `jq` step's filter. It can read nothing but its record: no file, variable, module or other input.

use jaq_core::{
    Compiler, Ctx, Vars,
    data::JustLut,
    load,
    load::{Arena, File, Loader},
};
use jaq_json::Val;
use muster_types::text;

const MOST_FILTER_BYTES: usize = 16 << 10;
/// The parser recurses, and runs in the coordinator.
const MOST_NESTING: usize = 40;
const MOST_OPERATORS: usize = 1000;
/// Each of these nests what follows it, as an operator does.
const KEYWORDS: [&str; 7] = ["if", "try", "or", "and", "def", "reduce", "foreach"];
/// Several times what the largest filter takes in a build without optimisation.
const STACK_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BadFilter {
    #[error("is too long, or nested too deeply; split it into several steps")]
    TooLarge,
    #[error("is not valid jq: expected {expected} at {place}")]
    Syntax { expected: String, place: String },
    #[error("uses `{0}`, which jaq does not define, or which would read more than the record")]
    Undefined(String),
    #[error("imports a module, and a filter can read no file")]
    Imports,
}

/// Why a filter gave no records for one input.
#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("{0}")]
    Raised(String),
    #[error("it gave a value that is not JSON: {0}")]
    NotJson(String),
}

pub struct Filter(jaq_core::Filter<JustLut<Val>>);

/// Whether `code` is a filter. It is parsed on a stack of its own, since a runtime's threads have small ones.
pub fn check(code: &str) -> Result<(), BadFilter> {
    let code = code.to_owned();
    let parsing = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || Filter::new(&code).map(drop));
    parsing.ok().and_then(|parsing| parsing.join().ok()).unwrap_or(Err(BadFilter::TooLarge))
}

impl Filter {
    pub fn new(code: &str) -> Result<Self, BadFilter> {
        if is_too_large(code) {
            return Err(BadFilter::TooLarge);
        }
        let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let arena = Arena::default();
        let modules = Loader::new(definitions).load(&arena, File { code, path: () }).map_err(syntax_error)?;
        load::import(&modules, |_| Err(String::new())).map_err(|_| BadFilter::Imports)?;
        let compiled = Compiler::default().with_funs(functions.filter(|(name, ..)| *name != "env")).compile(modules);
        compiled.map(Self).map_err(|errors| {
            let first = errors.iter().flat_map(|(_, undefined)| undefined).next();
            BadFilter::Undefined(first.map(|(name, _)| (*name).to_owned()).unwrap_or_default())
        })
    }

    /// Each value that it gives for `record`, as JSON. This may never end, or take any amount of memory.
    pub fn run(&self, record: &str) -> Result<Vec<String>, FilterError> {
        let input =
            jaq_json::read::parse_single(record.as_bytes()).map_err(|error| FilterError::NotJson(error.to_string()))?;
        let context = Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        let mut values = vec![];
        for value in self.0.id.run((context, input)) {
            let said = |exception: jaq_core::Exn<'_, Val>| {
                exception.get_err().map_or("it halted".into(), |error| error.to_string())
            };
            let json = value.map_err(|exception| FilterError::Raised(text::line(&said(exception), 400)))?.to_string();
            if serde_json::from_str::<serde::de::IgnoredAny>(&json).is_err() {
                return Err(FilterError::NotJson(text::line(&json, 100)));
            }
            values.push(json);
        }
        Ok(values)
    }
}

fn is_too_large(code: &str) -> bool {
    let mut depth: usize = 0;
    let is_too_deep = code.chars().any(|c| {
        depth = (depth + usize::from("([{".contains(c))).saturating_sub(usize::from(")]}".contains(c)));
        depth > MOST_NESTING
    });
    let operators = code.matches(['|', ',', '-', '+', '*', '/', '%', ';', '<', '>', '=', '?']).count()
        + KEYWORDS.iter().map(|word| code.matches(word).count()).sum::<usize>();
    code.len() > MOST_FILTER_BYTES || is_too_deep || operators > MOST_OPERATORS
}

fn syntax_error(errors: load::Errors<&str, ()>) -> BadFilter {
    let found = errors.into_iter().find_map(|(_, error)| match error {
        load::Error::Lex(all) => all.first().map(|(expected, rest)| (expected.as_str().to_owned(), *rest)),
        load::Error::Parse(all) => all.first().map(|(expected, token)| (expected.as_str().to_owned(), *token)),
        load::Error::Io(_) => None,
    });
    found.map_or(BadFilter::Imports, |(expected, rest)| {
        let place = if rest.is_empty() { "its end".into() } else { format!("`{}`", text::line(rest, 40)) };
        BadFilter::Syntax { expected, place }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_unnests_and_keeps_numbers_as_they_were_written() {
        let filter = Filter::new(".items[] | select(.n >= 2)").unwrap();
        let values = filter.run(r#"{"items": [{"n": 1}, {"n": 2.50}, {"n": 12345678901234567890123}]}"#).unwrap();
        assert_eq!(values, [r#"{"n":2.50}"#, r#"{"n":12345678901234567890123}"#]);
    }

    #[test]
    fn a_filter_can_reach_nothing_outside_its_record() {
        for code in [
            "env",
            "$ENV.HOME",
            "input",
            "inputs",
            r#"import "a" as a; ."#,
            r#"include "a"; ."#,
            r#"import "a" as $a; $a"#,
        ] {
            assert!(Filter::new(code).is_err(), "{code}");
        }
    }

    #[test]
    fn no_filter_is_deep_enough_to_overflow_the_stack() {
        for code in ["(".repeat(5000), "-".repeat(5000) + "1", ".|".repeat(5000) + "."] {
            assert!(matches!(Filter::new(&code), Err(BadFilter::TooLarge)));
        }
        assert!(check(&(".|".repeat(MOST_OPERATORS) + ".")).is_ok());

        for code in [
            ".a".repeat(8000),
            ".?".to_owned() + &"?".repeat(16_000),
            "1 or ".repeat(3000) + "1",
            "1<".repeat(8000) + "1",
        ] {
            assert!(matches!(check(&code), Ok(()) | Err(BadFilter::TooLarge)));
        }
    }
}
