//! Environment variables.

/// An environment variable, without the newline that a secret file leaves on it. Blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
