//! Whether work is worth isolating in subagents, and how many. Code decides that, from the number and the size of
//! its units.

use std::ops::Range;

use muster_types::spec::Subagents;

/// Typical of prose. What must fit a window is judged more cautiously.
pub const BYTES_PER_TOKEN: usize = 4;
/// What a subagent's call costs beyond its sources and its answer: muster's wording, the task and the schema.
const OVERHEAD: usize = 500 * BYTES_PER_TOKEN;
/// A raw result is far larger than its useful part when it is this many times that.
const FAR_LARGER: usize = 4;
/// What an agent takes in is sent again with each later call, and it makes at least about this many.
const CARRIED: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Sizing {
    Inline,
    /// The units of each subagent.
    Groups(Vec<Range<usize>>),
    Replan,
}

/// The most that a subagent may answer about this many units. One unit still needs room for a source and a point.
pub fn answer_bytes(limits: &Subagents, units: usize) -> usize {
    limits.answer_tokens as usize * units.max(2) * BYTES_PER_TOKEN
}

/// Whether having `subagents` read `raw` bytes and answer in `useful` saves more than it costs.
pub fn is_worth_isolating(raw: usize, useful: usize, subagents: usize) -> bool {
    let saved = raw.saturating_sub(useful) * CARRIED;
    let cost = raw + useful + OVERHEAD * subagents;
    raw >= useful * FAR_LARGER && saved > cost
}

/// `sizes` are the units' bytes, where they are known. The agent can take `spare` itself, and a subagent `room`.
pub fn size(limits: &Subagents, sizes: &[Option<usize>], spare: usize, room: usize) -> Sizing {
    if sizes.len() > limits.max_units as usize {
        return Sizing::Replan;
    }
    let mut groups = Vec::<Range<usize>>::new();
    let mut used = 0;
    for (index, size) in sizes.iter().map(|size| size.unwrap_or(0)).enumerate() {
        match groups.last_mut() {
            Some(group) if group.len() < limits.group as usize && used + size <= room => {
                group.end = index + 1;
                used += size;
            }
            _ => {
                groups.push(index..index + 1);
                used = size;
            }
        }
    }
    let useful = groups.iter().map(|group| answer_bytes(limits, group.len())).sum();
    match sizes.iter().copied().sum::<Option<usize>>().filter(|raw| *raw <= spare) {
        Some(raw) if sizes.len() <= limits.inline as usize || !is_worth_isolating(raw, useful, groups.len()) => {
            Sizing::Inline
        }
        _ => Sizing::Groups(groups),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subagents(count: usize, tokens: usize) -> Option<usize> {
        match size(&Subagents::default(), &vec![Some(tokens * BYTES_PER_TOKEN); count], 64_000, 100_000) {
            Sizing::Inline => Some(0),
            Sizing::Groups(groups) => Some(groups.len()),
            Sizing::Replan => None,
        }
    }

    #[test]
    fn the_number_of_units_sizes_the_fan_out() {
        assert_eq!([3, 4, 23, 30, 31].map(|count| subagents(count, 2000)), [Some(0), Some(2), Some(8), Some(10), None]);
    }

    #[test]
    fn so_does_their_size() {
        assert_eq!(subagents(20, 50), Some(0), "reading them costs less than asking");
        assert_eq!(subagents(3, 6000), Some(1), "they pass the reasoning budget");
        assert_eq!(subagents(6, 20_000), Some(6), "two do not fit one window");
    }
}
