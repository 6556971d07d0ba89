//! Moments, as records hold them.

use std::time::SystemTime;

/// Milliseconds since 1970.
pub type Millis = u64;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// Writes a moment as RFC 3339, in UTC.
pub fn timestamp(at: Millis) -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(at)).to_string()
}
