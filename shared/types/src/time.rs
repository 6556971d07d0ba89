//! Moments, as records hold them.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970.
pub type Millis = u64;

pub const DAY: Millis = 24 * 60 * 60 * 1000;
/// Two clocks that differ by less than this are taken to agree.
pub const SKEW: Millis = 5000;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// Writes a moment as RFC 3339, in UTC.
pub fn timestamp(at: Millis) -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(at)).to_string()
}

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(u64);

impl Day {
    pub fn of(moment: Millis) -> Self {
        Self(moment / DAY)
    }
}

/// Such as 2026-12-30.
impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&timestamp(self.0 * DAY)[..10])
    }
}
